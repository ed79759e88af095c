/// TOSA's level 8K allows six axes. Neighbours that an op treats alike become one, between reshapes
/// that then cancel.
#include "Rewriter.h"
#include "Steps.h"
#include "rushlight/Torch/TorchDialect.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using mlir::Operation;
using mlir::Value;

namespace {
/// Runs of axes. It leaves out those of size 1, which are all that lie between the runs.
class AxisRuns {
public:
  /// `continues` says whether an axis may join the one before it.
  AxisRuns(const Shape &sizes, llvm::function_ref<bool(int64_t last, int64_t next)> continues) {
    for (int64_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] == 1)
        continue;
      if (runs.empty() || !continues(runs.back().back(), axis))
        runs.emplace_back();
      runs.back().push_back(axis);
    }
  }

  Shape merge(const Shape &sizes) const {
    Shape merged;
    for (const auto &run : runs)
      merged.push_back(product({sizes.begin() + run.front(), sizes.begin() + run.back() + 1}));
    return merged;
  }
  /// The value at the first axis of each run.
  Shape pick(llvm::ArrayRef<SymInt> values) const {
    Shape picked;
    for (const auto &run : runs)
      picked.push_back(values[run.front()]);
    return picked;
  }
  /// The numbers of the runs that start at these axes, in their order.
  llvm::SmallVector<int64_t> find(llvm::ArrayRef<int64_t> axes) const {
    llvm::SmallVector<int64_t> numbers;
    for (int64_t axis : axes)
      for (auto [number, run] : llvm::enumerate(runs))
        if (run.front() == axis)
          numbers.push_back(int64_t(number));
    return numbers;
  }

private:
  llvm::SmallVector<llvm::SmallVector<int64_t>> runs;
};
} // namespace

/// For a slice or an insert, whose first operand is the whole.
template <typename Op>
static Value mergeUncutAxes(Rewriter &b, Op op, Value part) {
  Shape whole = getShape(op->getOperand(0)), sizes = getShape(part);
  auto isUncut = [&](int64_t axis) {
    return whole[axis] == sizes[axis] && op.getSteps()[axis] == 1;
  };
  AxisRuns runs(whole, [&](int64_t last, int64_t next) { return isUncut(last) && isUncut(next); });
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return b.reshape(operand, runs.merge(getShape(operand)));
  });
  Value result = b.repeat(op, operands, op.getType().with(runs.merge(getShape(op))));
  result.getDefiningOp<Op>().setStarts(runs.pick(op.getStarts()));
  result.getDefiningOp<Op>().setSteps(runs.pick(op.getSteps()));
  return result;
}

/// The op's result in other sizes, or null.
static Value mergeAxes(Rewriter &b, Operation *op) {
  TensorType type = getTensorType(op->getResult(0));
  if (auto slice = mlir::dyn_cast<SliceOp>(op))
    return mergeUncutAxes(b, slice, slice);
  if (auto insert = mlir::dyn_cast<InsertOp>(op))
    return mergeUncutAxes(b, insert, insert.getUpdate());
  auto native = mlir::dyn_cast<torch::OperatorOp>(op);
  if (mlir::isa<MapOp, CastOp, LiteralOp, UndefinedOp>(op) ||
      (native && native.getName() == "cast"))
    return b.repeat(
        op, llvm::map_to_vector(op->getOperands(), [&](Value one) { return b.flatten(one); }),
        type.with({type.getElementCount()}));
  if (!mlir::isa<BroadcastOp, ReduceOp, PermuteOp>(op))
    return {};
  Value input = op->getOperand(0);
  Shape from = getShape(input);
  if (auto reduce = mlir::dyn_cast<ReduceOp>(op)) {
    auto isReduced = [&](int64_t axis) { return llvm::is_contained(reduce.getAxes(), axis); };
    AxisRuns runs(from,
                  [&](int64_t last, int64_t next) { return isReduced(last) == isReduced(next); });
    Shape sizes = runs.merge(from), kept = sizes;
    llvm::SmallVector<int64_t> axes = runs.find(reduce.getAxes());
    for (int64_t axis : llvm::reverse(axes))
      kept.erase(kept.begin() + axis);
    return b.make<ReduceOp>(type.with(kept), reduce.getCombiner(), b.reshape(input, sizes), axes);
  }
  if (auto permute = mlir::dyn_cast<PermuteOp>(op)) {
    auto order =
        llvm::filter_to_vector(permute.getOrder(), [&](int64_t axis) { return from[axis] != 1; });
    AxisRuns runs(from, [&](int64_t last, int64_t next) {
      return llvm::find(order, last) + 1 == llvm::find(order, next);
    });
    return b.reorder(b.reshape(input, runs.merge(from)), runs.find(order));
  }
  AxisRuns runs(type.getShape(),
                [&](int64_t last, int64_t next) { return (from[last] == 1) == (from[next] == 1); });
  return b.broadcast(b.reshape(input, runs.merge(from)), runs.merge(type.getShape()));
}

void tosa::limitRanks(mlir::ModuleOp module) {
  rewriteOps(module, [](Operation *op) {
    auto isTooHigh = [](Value value) { return getTensorType(value).getRank() > maxRank; };
    Rewriter b(op);
    Value result = op->getResult(0);
    Value merged = isTooHigh(result) || llvm::any_of(op->getOperands(), isTooHigh)
                       ? mergeAxes(b, op)
                       : Value();
    return merged ? b.reshape(merged, getShape(result)) : Value();
  });
}
