#include "GroupLoops.h"

#include "rushlight/Core/Analysis.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;

static Shape getExtents(llvm::ArrayRef<Axis> axes) {
  Shape extents;
  for (const Axis &axis : axes)
    extents.push_back(axis.extent);
  return extents;
}

static llvm::SmallVector<Operation *> getViewsToRoot(const Demand &demand) {
  return llvm::SmallVector<Operation *>(llvm::reverse(demand.path));
}

/// Whether a matmul, or the op at the root, dictates the order of the loops.
static bool hasFixedLoops(const Group &group) {
  return group.hasProduct() ||
         mlir::isa<ScatterOp, ScanOp, SortOp, FourierOp, PackOp>(group.update.writer);
}

static bool usesAllAxes(const Demand &demand) {
  return getUnusedAxes(demand.group->parallel, demand.indices).empty() &&
         getUnusedAxes(demand.group->inner, demand.indices).empty();
}

/// Whether the demanded value has one element for each row of the group, or will have once
/// `splitIntoRows` has run.
static bool canBeOnePerRow(const Demand &demand) {
  const Group &group = *demand.group;
  if (hasFixedLoops(group))
    return false;
  return group.inner.empty() || (getUnusedAxes(group.parallel, demand.indices).empty() &&
                                 getUnusedAxes(group.inner, demand.indices) == group.inner);
}

/// No two threads may store one element, and an empty loop must not skip the store.
static bool canStore(const Demand &demand) { return usesAllAxes(demand) || canBeOnePerRow(demand); }

/// Whether the group would compute an element of the op at several of its points.
static bool wouldRecompute(const Applicant &applicant) {
  const Demand &demand = applicant.demand;
  std::vector<Axis> axes = demand.group->parallel;
  llvm::append_range(axes, demand.group->inner);
  std::vector<Axis> unused = getUnusedAxes(axes, demand.indices);
  // What does not change in the innermost loops is computed outside them.
  // But to store a single number would make one row, and so one work item, of all the group's
  // points.
  bool wouldSerialize = applicant.isStored && !demand.group->parallel.empty() && unused == axes;
  if (llvm::equal(unused, llvm::ArrayRef(axes).take_back(unused.size())) && !wouldSerialize)
    return false;
  // The reduction that it follows will make those axes the inner ones.
  ReduceOp reduce = applicant.precedingReduction;
  return !reduce || getReducedExtents(reduce) != getExtents(unused);
}

static bool followsGather(mlir::Value value, int steps) {
  Operation *op = value.getDefiningOp();
  if (steps == 0 || !llvm::isa_and_present<MapOp, CastOp>(op))
    return llvm::isa_and_present<GatherOp>(op);
  return llvm::any_of(op->getOperands(), [&](auto each) { return followsGather(each, steps - 1); });
}

/// Whether `op` reduces gathered rows, and the group transposes its result. In the group's loops,
/// each element of a row would need a gather of its own.
static bool wouldCrossGatheredRows(ReduceOp op, const Demand &demand) {
  constexpr int64_t minRow = 8, maxSteps = 3;
  const Group &group = *demand.group;
  return group.inner.empty() && group.parallel.size() > 1 && usesAllAxes(demand) &&
         (getTensorType(op.getResult()).getSizes().back() >= minRow).isTrue() &&
         !uses({demand.indices.back()}, group.parallel.back().variable) &&
         followsGather(op.getInput(), maxSteps);
}

/// All the reductions of a group run over the same inner loops.
static bool fitsAsReduction(ReduceOp op, const Demand &demand) {
  const Group &group = *demand.group;
  Shape reduced = getReducedExtents(op);
  Shape row =
      getExtents(group.inner.empty() ? getUnusedAxes(group.parallel, demand.indices) : group.inner);
  return !reduced.empty() && (row.empty() || row == reduced) && canBeOnePerRow(demand);
}

/// Whether all that the group has so far can be the epilogue of a matmul or a convolution, which
/// sees each element of the product once.
static bool fitsAsProduct(Operation *op, const Demand &demand) {
  const Group &group = *demand.group;
  if (hasFixedLoops(group) || !group.inner.empty() || demand.cover != Cover::Exact ||
      !usesAllAxes(demand) || !group.siblings.empty())
    return false;
  llvm::ArrayRef<SymInt> sizes = getTensorType(op->getResult(0)).getSizes();
  return followViews(getVariables(".i", sizes), sizes, getViewsToRoot(demand)).has_value();
}

/// Whether the matmul can give the scores of attention. Each row of the group must be a row of the
/// product, and all the rows must meet the same keys.
static bool fitsAsScores(MatmulOp op, const Demand &demand) {
  const Group &group = *demand.group;
  if (group.matmul || op.isPacked() || !usesAllAxes(demand))
    return false;
  llvm::ArrayRef<SymInt> indices = demand.indices;
  Axis key = group.inner.front();
  SymInt row = llvm::ArrayRef(group.rootIndices).drop_back().back();
  bool columnsAreKeys = indices.back() == key.variable &&
                        op.getType().getSizes().back() == key.extent &&
                        !uses(indices.drop_back(), key.variable);
  bool rowsShareBatch = row.isConstant() || !uses(indices.drop_back(2), row);
  return columnsAreKeys && rowsShareBatch;
}

bool core::fitsLoops(const Applicant &applicant) {
  const Demand &demand = applicant.demand;
  if (applicant.isStored && demand.cover != Cover::Exact)
    return false;
  if (auto matmul = mlir::dyn_cast<MatmulOp>(applicant.op))
    return demand.group->isRows ? fitsAsScores(matmul, demand) : fitsAsProduct(matmul, demand);
  if (mlir::isa<ConvolutionOp>(applicant.op))
    return !demand.group->isRows && fitsAsProduct(applicant.op, demand);
  if (auto reduce = mlir::dyn_cast<ReduceOp>(applicant.op))
    return fitsAsReduction(reduce, demand) && !wouldCrossGatheredRows(reduce, demand);
  return (!applicant.isStored || canStore(demand)) && !wouldRecompute(applicant);
}

/// In a group that has no inner axes yet, those on which `indices` do not depend become the inner
/// ones. The value at `indices` then has one element for each row.
static void splitIntoRows(Group &group, const Indices &indices) {
  if (!group.inner.empty())
    return;
  group.inner = getUnusedAxes(group.parallel, indices);
  llvm::erase_if(group.parallel, [&](Axis axis) { return llvm::is_contained(group.inner, axis); });
}

void core::addToGroup(const Applicant &applicant) {
  const Demand &demand = applicant.demand;
  Group &group = *demand.group;
  group.members.insert(applicant.op);
  if (applicant.isStored)
    group.stored.push_back(applicant.op);

  if (auto matmul = mlir::dyn_cast<MatmulOp>(applicant.op)) {
    group.matmul = matmul;
    if (!group.isRows)
      group.viewsToRoot = getViewsToRoot(demand);
  } else if (auto convolution = mlir::dyn_cast<ConvolutionOp>(applicant.op)) {
    group.convolution = convolution;
    group.viewsToRoot = getViewsToRoot(demand);
  } else if (auto reduce = mlir::dyn_cast<ReduceOp>(applicant.op)) {
    splitIntoRows(group, demand.indices);
    if (group.inner.empty())
      addAxes(group.inner, ".r", getReducedExtents(reduce));
  } else if (applicant.isStored) {
    splitIntoRows(group, demand.indices);
  }
}

std::optional<SymInt> core::findIotaElement(mlir::Value value, Indices indices) {
  for (; isView(value.getDefiningOp()); value = value.getDefiningOp()->getOperand(0)) {
    if (isTangled(indices, getTensorType(value).getSizes()))
      return std::nullopt;
    indices = getViewedIndices(value.getDefiningOp(), indices);
  }
  return value.getDefiningOp<IotaOp>() ? std::optional(indices[0]) : std::nullopt;
}

/// Those of the indices of `writer` that it must visit in order.
static Indices getSequentialIndices(Operation *writer, llvm::ArrayRef<SymInt> indices) {
  if (auto scatter = mlir::dyn_cast<ScatterOp>(writer)) {
    Indices leading(indices.take_front(getTensorType(scatter.getIndices().front()).getRank()));
    Indices sequential = leading;
    // Updates cannot meet if they differ along an axis whose own index is one of the scatter's.
    for (mlir::Value index : scatter.getIndices())
      if (std::optional<SymInt> own = findIotaElement(index, leading))
        llvm::erase(sequential, *own);
    return sequential;
  }
  if (auto scan = mlir::dyn_cast<ScanOp>(writer))
    return {indices[scan.getAxis()]};
  return {};
}

/// The value whose elements a kernel for `writer` runs over.
static mlir::Value getComputedValue(Operation *writer) {
  if (auto insert = mlir::dyn_cast<InsertOp>(writer))
    return insert.getUpdate();
  if (auto scatter = mlir::dyn_cast<ScatterOp>(writer))
    return scatter.getUpdate();
  // These read each element of their operand once, and so can compute it.
  if (mlir::isa<SortOp, FourierOp>(writer))
    return writer->getOperand(0);
  return writer->getResult(0);
}

std::unique_ptr<Group> core::createGroup(Operation *root, Update update) {
  Operation *writer = update.writer;
  auto group = std::make_unique<Group>(Group{.root = root, .update = std::move(update)});
  group->members.insert(root);
  group->matmul = mlir::dyn_cast<MatmulOp>(root);
  group->convolution = mlir::dyn_cast<ConvolutionOp>(root);

  std::vector<Axis> axes;
  group->rootIndices = addAxes(axes, ".i", getTensorType(getComputedValue(writer)).getSizes());
  Indices sequential = getSequentialIndices(writer, group->rootIndices);
  for (const Axis &axis : axes)
    (uses(sequential, axis.variable) ? group->inner : group->parallel).push_back(axis);
  if (auto reduce = mlir::dyn_cast<ReduceOp>(writer))
    addAxes(group->inner, ".r", getReducedExtents(reduce));
  return group;
}

std::unique_ptr<Group> core::createRowsGroup(Operation *root, MatmulOp op) {
  auto rows = std::make_unique<Group>(Group{.root = root, .isRows = true});
  llvm::ArrayRef<SymInt> sizes = op.getLhs().getType().getSizes();
  rows->rootIndices = addAxes(rows->parallel, ".i", sizes.drop_back());
  llvm::append_range(rows->rootIndices, addAxes(rows->inner, ".r", sizes.back()));
  return rows;
}
