/// Reduces parts of a tensor on their own, and then combines the parts.
#include "ReductionCuts.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Indexing.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Builders.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

namespace {
/// The sum of the squares of `samples - center`, where the center follows from a sum.
struct Variance {
  Value samples, center;
  /// The order of their axes in memory.
  AxisList order;
  ReduceOp sum;
};
} // namespace

/// Looks through a permutation, and renumbers the axes in `order` to match.
static Value skipPermutation(Value value, AxisList &order) {
  auto permute = value.getDefiningOp<PermuteOp>();
  if (!permute)
    return value;
  for (int64_t &axis : order)
    axis = permute.getOrder()[axis];
  return permute.getInput();
}

static ReduceOp findSumBehind(Value value) {
  Operation *op = value.getDefiningOp();
  while (isView(op) || llvm::isa_and_present<MapOp, CastOp>(op))
    op = op->getOperand(0).getDefiningOp();
  auto reduce = llvm::dyn_cast_if_present<ReduceOp>(op);
  return reduce && reduce.getCombiner() == Combiner::Sum ? reduce : nullptr;
}

namespace {
/// Builds the two steps. All its values have their axes in the order of memory.
class Splitter {
public:
  Splitter(Reduction reduction, Cut cut)
      : reduction(std::move(reduction)), op(this->reduction.op), cut(cut),
        builder(op.getLoc(), op) {
    cutSizes = this->reduction.sizes;
    cutSizes[cut.axis] = floorDiv(cutSizes[cut.axis], cut.length);
    cutSizes.insert(cutSizes.begin() + cut.axis + 1, cut.length);
    partialSizes = cutSizes;
    for (int64_t axis : this->reduction.spanned)
      if (axis >= cut.axis) {
        partAxes.push_back(axis + 1);
        partialSizes[axis + 1] = 1;
      }
  }

  void splitPlainly() {
    if (getRest() != 0)
      recomputeInEachReader(op.getInput());
    finish(reduceParts(cutUp(arrange(op.getInput(), reduction.order))));
  }

  std::optional<Variance> matchVariance();
  void splitVariance(const Variance &variance);

private:
  SymInt getRest() const { return reduction.sizes[cut.axis] - cutSizes[cut.axis] * cut.length; }

  Value arrange(Value value, AxisList order) {
    value = skipPermutation(value, order);
    return llvm::is_sorted(order) ? value : PermuteOp::create(builder, value, order);
  }

  Value slice(Value value, const Shape &starts, const Shape &sizes) {
    return SliceOp::create(builder, getTensorType(value).with(sizes), value, starts,
                           Shape(sizes.size(), 1));
  }

  Value sliceCutAxis(Value value, SymInt start, SymInt length) {
    Shape starts(reduction.sizes.size(), 0), sizes = reduction.sizes;
    starts[cut.axis] = start;
    sizes[cut.axis] = length;
    return slice(value, starts, sizes);
  }

  Value reshape(Value value, const Shape &sizes) {
    return ReshapeOp::create(builder, getTensorType(value).with(sizes), value);
  }

  Value broadcast(Value value, const Shape &sizes) {
    return BroadcastOp::create(builder, getTensorType(value).with(sizes), value);
  }

  Value map(MapKind kind, Value lhs, Value rhs) { return MapOp::create(builder, kind, {lhs, rhs}); }

  Value reduce(Value value, llvm::ArrayRef<int64_t> axes) {
    Shape kept = getTensorType(value).getShape();
    for (int64_t axis : llvm::reverse(axes))
      kept.erase(kept.begin() + axis);
    return ReduceOp::create(builder, op.getType().with(kept), op.getCombiner(), value, axes);
  }

  Value cutUp(Value value) {
    return reshape(sliceCutAxis(value, 0, cutSizes[cut.axis] * cut.length), cutSizes);
  }

  Value reduceParts(Value parts) { return reshape(reduce(parts, partAxes), partialSizes); }

  /// How many elements each part has.
  SymInt countElements() const {
    SymInt count = 1;
    for (int64_t axis : partAxes)
      count = count * cutSizes[axis];
    return count;
  }

  /// The same number for each part.
  Value repeat(SymInt number, DType dtype) {
    TensorType scalar = op.getType().with(Shape());
    Value cast = CastOp::create(builder, scalar.with(dtype),
                                SizeOp::create(builder, scalar.with(DType::I64), number));
    return broadcast(reshape(cast, Shape(partialSizes.size(), 1)), partialSizes);
  }

  void recomputeInEachReader(Value value);
  void finish(Value partial);

  Reduction reduction;
  ReduceOp op;
  Cut cut;
  mlir::ImplicitLocOpBuilder builder;
  /// With the cut axis as two: the parts, and the indices within one.
  Shape cutSizes, partialSizes;
  AxisList partAxes;
};
} // namespace

/// The parts and the rest share no element, so what only they read need not be stored.
void Splitter::recomputeInEachReader(Value value) {
  llvm::SmallPtrSet<Operation *, 8> readers = {op};
  for (llvm::SmallVector<Value> pending = {value}; !pending.empty();) {
    Operation *source = pending.pop_back_val().getDefiningOp();
    auto isReader = [&](Operation *user) { return readers.contains(user); };
    if (!llvm::isa_and_present<MapOp, CastOp, PermuteOp, ReshapeOp>(source) ||
        !llvm::all_of(source->getUsers(), isReader) || !readers.insert(source).second)
      continue;
    if (!isFree(source))
      source->setAttr(recomputedAttrName, builder.getUnitAttr());
    llvm::append_range(pending, source->getOperands());
  }
}

/// Combines the results of the parts and the rest, in place of the op.
void Splitter::finish(Value partial) {
  AxisList axes = {cut.axis};
  for (int64_t axis : reduction.axes)
    axes.push_back(axis + (axis >= cut.axis));
  llvm::sort(axes);
  Value total = reduce(partial, axes);
  if (SymInt rest = getRest(); rest != 0) {
    Value input = arrange(op.getInput(), reduction.order);
    std::array kinds = {MapKind::Add, MapKind::Mul, MapKind::Min, MapKind::Max};
    total =
        map(kinds[size_t(op.getCombiner())], total,
            reduce(sliceCutAxis(input, reduction.sizes[cut.axis] - rest, rest), reduction.axes));
  }
  AxisList kept;
  for (int64_t axis : reduction.order)
    if (!llvm::is_contained(op.getAxes(), axis))
      kept.push_back(axis - llvm::count_if(op.getAxes(), [&](int64_t own) { return own < axis; }));
  op.replaceAllUsesWith(arrange(total, mlir::invertPermutationVector(kept)));
}

std::optional<Variance> Splitter::matchVariance() {
  AxisList order = reduction.order;
  auto square = skipPermutation(op.getInput(), order).getDefiningOp<MapOp>();
  if (op.getCombiner() != Combiner::Sum || !isFloat(op.getType().getDType()) || !square ||
      square.getKind() != MapKind::Mul || !llvm::all_equal(square.getInputs()))
    return std::nullopt;
  auto deviation = square.getInputs()[0].getDefiningOp<MapOp>();
  if (!deviation || deviation.getKind() != MapKind::Sub)
    return std::nullopt;
  Value samples = deviation.getInputs()[0], center = deviation.getInputs()[1];
  ReduceOp sum = findSumBehind(center);
  Operation *source = samples.getDefiningOp();
  if (!sum || skipViews(sum.getInput()) != skipViews(samples) ||
      (source && !source->isBeforeInBlock(sum)) || getReducedExtents(sum) != getReducedExtents(op))
    return std::nullopt;
  Indices indices = getVariables(".i", getTensorType(center).getSizes());
  SymInt position = findElement(center, indices).position;
  for (int64_t axis : reduction.spanned)
    if (position.dependsOn(indices[order[axis]]))
      return std::nullopt;
  return Variance{samples, center, order, sum};
}

/// Takes each part's squares around its own mean, while the part is in the cache, and moves them to
/// the center as Chan, Golub and LeVeque do. That reads the samples once, and nothing cancels.
void Splitter::splitVariance(const Variance &variance) {
  builder.setInsertionPoint(variance.sum);
  Value samples = cutUp(arrange(variance.samples, variance.order));
  Value count = repeat(countElements(), op.getType().getDType());
  Value means = map(MapKind::Div, reduceParts(samples), count);
  Value deviations = map(MapKind::Sub, samples, broadcast(means, cutSizes));
  // What rounding has taken from each mean counts if the samples lie far from zero.
  Value residuals = reduceParts(deviations);
  Value squares = reduceParts(map(MapKind::Mul, deviations, deviations));

  builder.setInsertionPoint(op);
  Value center = slice(cutUp(arrange(variance.center, variance.order)), Shape(cutSizes.size(), 0),
                       partialSizes);
  Value shifts =
      map(MapKind::Add, map(MapKind::Sub, means, center), map(MapKind::Div, residuals, count));
  // An empty part has no mean.
  if (countElements().getRange().min == 0)
    shifts = MapOp::create(builder, MapKind::Select,
                           {repeat(countElements(), DType::Bool), shifts, count});
  finish(map(MapKind::Add, squares, map(MapKind::Mul, count, map(MapKind::Mul, shifts, shifts))));
}

static void splitReductions(mlir::ModuleOp module, const Limits::SplitReductions &limits) {
  llvm::SmallVector<ReduceOp> ops;
  module.walk([&](ReduceOp op) { ops.push_back(op); });
  // Backwards, so that a variance still finds its sum whole.
  llvm::DenseSet<Operation *> sumsOfVariances;
  for (ReduceOp op : llvm::reverse(ops)) {
    Reduction reduction(op, limits);
    if (!sumsOfVariances.contains(op) && !isWorthSplitting(reduction, limits))
      continue;
    std::optional<Cut> cut = chooseCut(reduction, limits);
    if (!cut)
      continue;
    Splitter splitter(reduction, *cut);
    if (std::optional<Variance> variance = splitter.matchVariance()) {
      splitter.splitVariance(*variance);
      // Its parts will be those that the variance has summed, and Simplify merges the two.
      sumsOfVariances.insert(variance->sum);
    } else {
      splitter.splitPlainly();
    }
  }
}

std::unique_ptr<mlir::Pass> core::createSplitReductionsPass(const Limits &limits) {
  return makePass("rushlight-split-reductions", "Make two steps of long reductions",
                  [=](mlir::ModuleOp module) { splitReductions(module, limits.splitReductions); });
}
