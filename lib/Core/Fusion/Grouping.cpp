#include "Grouping.h"

#include "Transforms/Guards.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Control.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// These bound the size of a kernel, and the depth of the recursion that builds it.
static constexpr size_t maxMembers = 160;
static constexpr int maxDepth = 400;

static constexpr int64_t never = std::numeric_limits<int64_t>::max();

namespace {
/// How the points of a group map to the elements of a value, counting only the loop variables that
/// appear in the indices.
enum class Cover {
  /// Each element belongs to exactly one point.
  Exact,
  /// Each element belongs to at most one point.
  Partial,
  /// Any other way, so the value cannot be computed there.
  Other,
  /// At indices that are themselves data.
  Gathered,
};

/// A group's need for a value.
struct Demand {
  Group *group;
  Cover cover;
  /// If it is not computable, these only stand in, to tell when views have tangled them.
  Indices indices;
  /// The ops on the way from the root that change the sizes or the order of the axes.
  llvm::SmallVector<Operation *, 4> path;
  int depth = 0;

  bool isComputable() const { return cover <= Cover::Partial; }
  bool isSameAs(const Demand &other) const {
    return group == other.group && cover == other.cover &&
           (!isComputable() || indices == other.indices);
  }
};

/// What is known before grouping starts. It is all empty if ops are not to be merged.
struct Findings {
  bool merge = false;
  llvm::DenseMap<Operation *, Update> updates;
  OpSet attentions, spreading;
};

struct Needs {
  std::vector<Demand> demands;
  /// The position of the first op that needs the whole value in memory.
  int64_t inMemoryAt = never;
};
} // namespace

static bool uses(const Indices &indices, const Axis &axis) {
  return llvm::any_of(indices, [&](SymInt index) { return index.dependsOn(axis.variable); });
}

static std::vector<Axis> getUnusedAxes(llvm::ArrayRef<Axis> axes, const Indices &indices) {
  std::vector<Axis> unused;
  llvm::copy_if(axes, std::back_inserter(unused),
                [&](const Axis &axis) { return !uses(indices, axis); });
  return unused;
}

static Shape getExtents(llvm::ArrayRef<Axis> axes) {
  Shape extents;
  for (const Axis &axis : axes)
    extents.push_back(axis.extent);
  return extents;
}

/// Adds a loop for each extent that needs one, and returns a variable or 0 for all of them.
static Indices addAxes(std::vector<Axis> &axes, llvm::StringRef prefix,
                       llvm::ArrayRef<SymInt> extents) {
  Indices variables = getVariables(prefix, extents);
  for (auto [variable, extent] : llvm::zip(variables, extents))
    if (extent != 1)
      axes.push_back({variable, extent});
  return variables;
}

/// The demand on an operand that has only the `kept` indices, and repeats along the `dropped` ones.
static Demand repeat(Demand demand, Indices kept, const Indices &dropped) {
  for (SymInt index : dropped)
    for (SymInt symbol : index.getSymbols())
      if (isLoopVariable(symbol) && uses(kept, {symbol}))
        demand.cover = Cover::Other;
  demand.indices = std::move(kept);
  return demand;
}

static Demand passThroughView(Operation *view, Demand demand) {
  if (demand.isComputable() && mlir::isa<StridedOp>(view))
    demand.cover = Cover::Other;
  Indices viewed = getViewedIndices(view, demand.indices);
  if (!demand.isComputable()) {
    demand.indices = std::move(viewed);
    return demand;
  }
  demand.path.push_back(view);
  if (mlir::isa<SliceOp>(view))
    demand.cover = Cover::Partial;
  Indices dropped;
  if (mlir::isa<BroadcastOp>(view))
    for (auto [index, viewedIndex] : llvm::zip(demand.indices, viewed))
      if (index != viewedIndex) {
        dropped.push_back(index);
        if (viewedIndex != 0)
          demand.cover = Cover::Other;
      }
  return repeat(demand, std::move(viewed), dropped);
}

/// The value in memory that reading `value` comes down to.
static Value getViewedSource(Value value) {
  for (Operation *op = value.getDefiningOp();
       (isFree(op) || llvm::isa_and_present<BitcastOp>(op)) && op->getNumOperands() > 0;
       op = value.getDefiningOp())
    value = op->getOperand(0);
  return value;
}

/// Packing puts such a cast there for it to be stored.
static bool isWidenedForPacked(Operation *op) {
  auto matmul = mlir::dyn_cast<MatmulOp>(op);
  auto cast = matmul && matmul.getPacked() ? matmul.getLhs().getDefiningOp<CastOp>() : CastOp();
  return cast && isHalf(cast.getInput().getType().getDType());
}

static Value getTarget(Operation *op) {
  return mlir::isa<InsertOp, ScatterOp>(op) ? op->getOperand(0) : Value();
}

/// The updates that may run in the memory of an argument or a state, where a failed call leaves
/// them.
static OpSet findLastingWrites(mlir::Block &body) {
  llvm::DenseSet<Value> lasting;
  for (OverwriteOp overwrite : body.getOps<OverwriteOp>())
    lasting.insert(overwrite.getTarget());
  OpSet writes;
  for (Operation &op : body) {
    bool writesOn = getTarget(&op) != nullptr;
    if (!(writesOn || isView(&op) || mlir::isa<BitcastOp>(op)) ||
        !lasting.contains(op.getOperand(0)))
      continue;
    lasting.insert(op.getResult(0));
    if (writesOn)
      writes.insert(&op);
  }
  return writes;
}

namespace {
class Grouper {
public:
  Grouper(mlir::Block &body, const Findings &findings) : findings(findings) {
    for (Operation &op : body) {
      positions.try_emplace(&op, positions.size());
      if (Value target = getTarget(&op))
        overwrittenAt[skipAliases(target)] = positions[&op];
      noteReduction(&op);
    }
    OpSet lastingWrites = findLastingWrites(body);
    for (Operation &op : llvm::reverse(body)) {
      place(&op);
      if (lastingWrites.contains(&op))
        nextLastingWrite = positions[&op];
    }
    std::ranges::reverse(grouping.groups);
  }

  Grouping grouping;

private:
  void noteReduction(Operation *op) {
    if (auto reduce = mlir::dyn_cast<ReduceOp>(op))
      nearestReduction[reduce] = reduce;
    else if (mlir::isa<MapOp, CastOp, ReshapeOp>(op))
      for (Value operand : op->getOperands())
        if (ReduceOp found = nearestReduction.lookup(operand))
          nearestReduction[op->getResult(0)] = found;
  }

  void place(Operation *op) {
    if (op->getNumResults() == 0 || hasEffects(op)) {
      for (Value operand : op->getOperands())
        needInMemory(operand, positions[op]);
      return;
    }
    Needs own = std::move(needs[op->getResult(0)]);
    needs.erase(op->getResult(0));
    bool isUsed = !own.demands.empty() || own.inMemoryAt != never || isRequired(op);
    if (!isUsed || mlir::isa<WeightOp, LiteralOp, LoadGlobalOp>(op))
      return;
    if (mlir::isa<BitcastOp>(op)) {
      for (const Demand &demand : own.demands)
        own.inMemoryAt = std::min(own.inMemoryAt, positions[demand.group->root]);
      needInMemory(op->getOperand(0), own.inMemoryAt);
    } else if (isFree(op) || findings.spreading.contains(op)) {
      placeFree(op, own);
    } else if (auto gather = mlir::dyn_cast<GatherOp>(op); gather && readsPages(gather, own)) {
      grouping.recomputed.insert(op);
      for (const Demand &demand : own.demands) {
        add(gather.getInput(), {demand.group, Cover::Gathered});
        for (Value indices : gather.getIndices())
          needInMemory(indices, positions[demand.group->root]);
      }
    } else if (!findings.merge || !join(op, own)) {
      startGroup(op);
    }
  }

  void placeFree(Operation *op, const Needs &own) {
    bool isAlias = mlir::isa<ReshapeOp>(op);
    auto needsMemory = [&](const Demand &demand) {
      // A slice of a value that is about to be overwritten is cheaper to save than the value.
      return demand.depth > maxDepth ||
             (isView(op) &&
              isTangled(demand.indices, getTensorType(op->getResult(0)).getSizes())) ||
             (mlir::isa<IotaOp>(op) && demand.cover == Cover::Gathered) ||
             (mlir::isa<SliceOp>(op) && !runsInTime(op, *demand.group));
    };
    if ((own.inMemoryAt != never && !isAlias) || llvm::any_of(own.demands, needsMemory))
      return startGroup(op);
    grouping.recomputed.insert(op);
    if (isAlias)
      needInMemory(op->getOperand(0), own.inMemoryAt);
    for (const Demand &demand : own.demands)
      demandOperands(op, demand);
  }

  /// Whether only attention needs these rows, which it can read where they lie in a paged cache.
  bool readsPages(GatherOp op, const Needs &own) {
    constexpr int64_t minRowElements = 16;
    llvm::ArrayRef<SymInt> row =
        op.getInput().getType().getSizes().drop_front(op.getIndices().size());
    auto isOperandOfAttention = [&](const Demand &demand) {
      return (demand.group->rows || demand.group->isRows) && demand.cover == Cover::Other &&
             runsInTime(op, *demand.group);
    };
    return own.inMemoryAt == never && (product(row) >= minRowElements).isTrue() &&
           llvm::all_of(own.demands, isOperandOfAttention);
  }

  /// Whether `group` runs before an in-place update destroys anything that `op` reads.
  bool runsInTime(Operation *op, const Group &group) {
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      int64_t deadline = overwrittenAt.lookup_or(getViewedSource(operand), never);
      return deadline < positions[op] || positions[group.root] < deadline;
    });
  }

  bool join(Operation *op, const Needs &own) {
    if (own.demands.empty() || !mlir::isa<MapOp, CastOp, GuardOp, GatherOp, ReduceOp, MatmulOp>(op))
      return false;
    const Demand &first = *llvm::min_element(own.demands, [&](auto &lhs, auto &rhs) {
      return positions[lhs.group->root] < positions[rhs.group->root];
    });
    Group &group = *first.group;
    auto conflicts = [&](const Demand &other) {
      return other.group->root == group.root && !other.isSameAs(first);
    };
    if (!first.isComputable() || llvm::any_of(own.demands, conflicts) ||
        group.members.size() >= maxMembers || first.depth > maxDepth ||
        own.inMemoryAt <= positions[group.root] || !runsInTime(op, group))
      return false;

    // A guard sees all its elements. A kernel goes on after a fault, so it must end before any
    // write.
    if (mlir::isa<GuardOp>(op) &&
        (first.cover != Cover::Exact || positions[group.root] >= nextLastingWrite))
      return false;

    bool mustStore = own.demands.size() > 1 || own.inMemoryAt != never;
    if (mustStore && first.cover != Cover::Exact)
      return false;
    if (auto matmul = mlir::dyn_cast<MatmulOp>(op)) {
      if (!(group.isRows ? addScores(matmul, first) : anchor(matmul, first)))
        return false;
    } else if (auto reduce = mlir::dyn_cast<ReduceOp>(op)) {
      if (!addReduction(reduce, first))
        return false;
    } else if (mustStore ? !makeStorable(first) : isRecomputed(op, first)) {
      return false;
    }
    group.members.insert(op);
    if (mustStore)
      group.stored.push_back(op);
    demandOperands(op, first);
    return true;
  }

  /// Whether the group would compute an element of `op` at several of its points.
  bool isRecomputed(Operation *op, const Demand &demand) {
    std::vector<Axis> axes = demand.group->parallel;
    llvm::append_range(axes, demand.group->inner);
    std::vector<Axis> unused = getUnusedAxes(axes, demand.indices);
    // What does not change in the innermost loops is computed outside them.
    if (llvm::equal(unused, llvm::ArrayRef(axes).take_back(unused.size())))
      return false;
    // The reduction that it follows will make those axes the inner ones.
    ReduceOp reduce = nearestReduction.lookup(op->getResult(0));
    return !reduce || getReducedExtents(reduce) != getExtents(unused);
  }

  static bool canChangeForm(const Group &group) {
    return !group.matmul && !mlir::isa<ScatterOp, ScanOp, SortOp, PackOp>(group.update.writer);
  }

  /// Arranges that the demanded value has one element for each point of the parallel axes.
  static bool makeRowValue(const Demand &demand) {
    Group &group = *demand.group;
    std::vector<Axis> unused = getUnusedAxes(group.parallel, demand.indices);
    if (!group.inner.empty())
      return unused.empty() && getUnusedAxes(group.inner, demand.indices) == group.inner;
    llvm::erase_if(group.parallel, [&](Axis axis) { return llvm::is_contained(unused, axis); });
    group.inner = unused;
    return true;
  }

  static bool usesAllAxes(const Demand &demand) {
    return getUnusedAxes(demand.group->parallel, demand.indices).empty() &&
           getUnusedAxes(demand.group->inner, demand.indices).empty();
  }

  /// No two threads may store one element, and an empty loop must not skip the store.
  static bool makeStorable(const Demand &demand) {
    return usesAllAxes(demand) || (canChangeForm(*demand.group) && makeRowValue(demand));
  }

  static bool addReduction(ReduceOp op, const Demand &demand) {
    Group &group = *demand.group;
    Shape extents = getReducedExtents(op);
    Shape available = getExtents(group.inner.empty() ? getUnusedAxes(group.parallel, demand.indices)
                                                     : group.inner);
    if (!canChangeForm(group) || extents.empty() || (!available.empty() && available != extents) ||
        !makeRowValue(demand))
      return false;
    if (group.inner.empty())
      addAxes(group.inner, ".r", extents);
    return true;
  }

  static bool anchor(MatmulOp op, const Demand &demand) {
    Group &group = *demand.group;
    if (!canChangeForm(group) || !group.inner.empty() || demand.cover != Cover::Exact ||
        !usesAllAxes(demand))
      return false;
    auto views = llvm::to_vector(llvm::reverse(demand.path));
    llvm::ArrayRef<SymInt> sizes = op.getType().getSizes();
    if (!followViews(getVariables(".i", sizes), sizes, views))
      return false;
    group.matmul = op;
    group.viewsToRoot = std::move(views);
    return true;
  }

  /// Each row of the group must be a row of the product, and all must meet the same keys.
  static bool addScores(MatmulOp op, const Demand &demand) {
    Group &group = *demand.group;
    llvm::ArrayRef<SymInt> indices = demand.indices;
    Axis key = group.inner[0], row = {group.rootIndices.end()[-2]};
    if (group.matmul || op.getPacked() || indices.back() != key.variable ||
        op.getType().getSizes().back() != key.extent || uses(indices.drop_back(), key) ||
        (!row.variable.isConstant() && uses(indices.drop_back(2), row)) || !usesAllAxes(demand))
      return false;
    group.matmul = op;
    return true;
  }

  void startRows(MatmulOp op, Group &whole) {
    whole.rows.reset(new Group{.root = whole.root, .isRows = true});
    Group &rows = *whole.rows;
    llvm::ArrayRef<SymInt> sizes = op.getLhs().getType().getSizes();
    rows.rootIndices = addAxes(rows.parallel, ".i", sizes.drop_back());
    rows.rootIndices.push_back(addAxes(rows.inner, ".r", sizes.back())[0]);
    add(op.getLhs(), {&rows, Cover::Exact, rows.rootIndices});
  }

  void startGroup(Operation *op) {
    Group &group = *grouping.groups.emplace_back(new Group{.root = op});
    group.members.insert(op);
    group.matmul = mlir::dyn_cast<MatmulOp>(op);
    Value target = getTarget(op);
    if (target && !target.getDefiningOp<UndefinedOp>())
      needInMemory(target, positions[op]);
    group.update = findings.updates.lookup_or(op, group.update);
    op = group.update.writer;
    llvm::ArrayRef<SymInt> sizes =
        getTensorType(target ? op->getOperand(1) : op->getResult(0)).getSizes();
    group.rootIndices = addAxes(group.parallel, ".i", sizes);

    Indices ordered;
    if (auto scatter = mlir::dyn_cast<ScatterOp>(op))
      ordered = llvm::ArrayRef(group.rootIndices)
                    .take_front(getTensorType(scatter.getIndices()[0]).getRank());
    else if (auto scan = mlir::dyn_cast<ScanOp>(op))
      ordered = {group.rootIndices[scan.getAxis()]};
    for (const Axis &axis : group.parallel)
      if (uses(ordered, axis))
        group.inner.push_back(axis);
    group.parallel = getUnusedAxes(group.parallel, ordered);
    if (auto reduce = mlir::dyn_cast<ReduceOp>(op))
      addAxes(group.inner, ".r", getReducedExtents(reduce));
    demandOperands(op, {&group, Cover::Exact, group.rootIndices});
  }

  void demandOperands(Operation *op, Demand demand) {
    ++demand.depth;
    auto demandIndices = [&](mlir::ValueRange indices) {
      size_t rank = getTensorType(indices[0]).getRank();
      llvm::ArrayRef<SymInt> all = demand.indices;
      Demand leading = repeat(demand, all.take_front(rank), all.drop_front(rank));
      leading.path.push_back(op);
      for (Value index : indices)
        add(index, leading);
    };
    if (isView(op)) {
      add(op->getOperand(0), passThroughView(op, demand));
    } else if (auto gather = mlir::dyn_cast<GatherOp>(op)) {
      add(gather.getInput(), {demand.group, Cover::Gathered, {}, {}, demand.depth});
      demandIndices(gather.getIndices());
    } else if (auto scatter = mlir::dyn_cast<ScatterOp>(op)) {
      add(scatter.getUpdate(), demand);
      demandIndices(scatter.getIndices());
    } else if (auto insert = mlir::dyn_cast<InsertOp>(op)) {
      add(insert.getUpdate(), demand);
    } else if (auto reduce = mlir::dyn_cast<ReduceOp>(op)) {
      Shape variables;
      for (const Axis &axis : demand.group->inner)
        variables.push_back(axis.variable);
      demand.indices = getReducedIndices(reduce, demand.indices, variables);
      if (variables.empty())
        demand.cover = Cover::Other;
      add(reduce.getInput(), demand);
    } else if (findings.attentions.contains(op) && !demand.group->isRows) {
      startRows(mlir::cast<MatmulOp>(op), *demand.group);
      add(op->getOperand(1), {demand.group, Cover::Other});
    } else if (isWidenedForPacked(op)) {
      for (Value operand : op->getOperands())
        needInMemory(operand, positions[demand.group->root]);
    } else {
      // A template reads its operands in an order of its own, and more than once.
      if (mlir::isa<MatmulOp, SortOp, PackOp>(op))
        demand = {demand.group, Cover::Other};
      for (Value operand : op->getOperands())
        add(operand, demand);
    }
  }

  void add(Value value, Demand demand) {
    if (demand.indices.empty())
      demand.indices = getVariables(".i", getTensorType(value).getSizes());
    std::vector<Demand> &demands = needs[value].demands;
    // Demands of one group mostly arrive together, and a repeat that is missed only costs fusion.
    for (Demand &known : llvm::MutableArrayRef(demands).take_back(16))
      if (known.isSameAs(demand)) {
        if (demand.depth > known.depth)
          std::tie(known.depth, known.indices) = std::tie(demand.depth, demand.indices);
        return;
      }
    demands.push_back(std::move(demand));
  }

  void needInMemory(Value value, int64_t position) {
    int64_t &first = needs[value].inMemoryAt;
    first = std::min(first, position);
  }

  const Findings &findings;
  llvm::DenseMap<Operation *, int64_t> positions;
  /// The position of the last in-place update of each value.
  llvm::DenseMap<Value, int64_t> overwrittenAt;
  /// The position of the first write to an argument or a state after the op that is being placed.
  int64_t nextLastingWrite = never;
  /// The reduction, if any, that a value follows by elementwise steps.
  llvm::DenseMap<Value, ReduceOp> nearestReduction;
  llvm::DenseMap<Value, Needs> needs;
};
} // namespace

Grouping core::groupOps(mlir::Block &body, bool merge) {
  Findings findings;
  if (merge)
    findings = {merge, gatherUpdates(body), findAttentionCandidates(body), findSpreadingOps(body)};
  OpSet &attentions = findings.attentions;
  // A candidate whose scores turn out to be needed elsewhere first is an ordinary matmul.
  while (true) {
    Grouping grouping = std::move(Grouper(body, findings).grouping);
    size_t candidateCount = attentions.size();
    for (const std::unique_ptr<Group> &group : grouping.groups)
      if (group->rows && !(group->rows->matmul && group->rows->matmul.getType().getDType() ==
                                                      group->matmul.getType().getDType()))
        attentions.erase(group->matmul);
    if (attentions.size() == candidateCount)
      return grouping;
  }
}
