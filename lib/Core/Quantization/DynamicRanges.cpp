#include "DynamicRanges.h"

#include "TensorBuilder.h"
#include "rushlight/Core/Analysis.h"

#include "llvm/ADT/MapVector.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// A shorter row does not repay combining its lanes.
static constexpr int64_t minRowElements = 128;
/// How far the parameters may lie from the cast, and the range from the parameters.
static constexpr size_t maxSearchedOps = 64;

static bool isScalar(Value value) { return getTensorType(value).getElementCount() == 1; }

/// The elementwise ops and views behind `root` for which `follows` holds, and the ops that feed
/// them.
static llvm::SetVector<Operation *> findSources(Operation *root,
                                                llvm::function_ref<bool(Operation *)> follows) {
  llvm::SetVector<Operation *> found;
  found.insert(root);
  for (size_t next = 0; next < std::min(found.size(), maxSearchedOps); ++next)
    if (Operation *op = found[next]; (isView(op) || mlir::isa<MapOp, CastOp>(op)) && follows(op))
      for (Value operand : op->getOperands())
        if (Operation *source = operand.getDefiningOp())
          found.insert(source);
  return found;
}

static llvm::SmallVector<ReduceOp> findExtremes(Operation *parameter) {
  llvm::SmallVector<ReduceOp> extremes;
  for (Operation *op : findSources(parameter, [](Operation *) { return true; }))
    if (auto reduce = mlir::dyn_cast<ReduceOp>(op);
        reduce && llvm::is_contained({Combiner::Min, Combiner::Max}, reduce.getCombiner()) &&
        isScalar(reduce))
      extremes.push_back(reduce);
  return extremes;
}

/// Makes two steps of the least or the greatest element of one tensor, or of both.
static void reduceByRows(llvm::ArrayRef<ReduceOp> extremes) {
  ReduceOp first = *llvm::min_element(
      extremes, [](ReduceOp lhs, ReduceOp rhs) { return lhs->isBeforeInBlock(rhs); });
  // The order of the elements is of no account, so the rows are those of the tensor's producer.
  Value tensor = first.getInput();
  while (llvm::isa_and_present<ReshapeOp, PermuteOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  TensorType type = getTensorType(tensor);
  int64_t rowRank = 0;
  while (rowRank < type.getRank() &&
         (product(type.getSizes().take_back(rowRank).vec()) < minRowElements).isTrue())
    ++rowRank;
  if (product(type.getSizes().drop_back(rowRank).vec()) == 1)
    return;

  TensorBuilder builder(first);
  auto axes = llvm::to_vector(llvm::seq(type.getRank()));
  auto byRow = llvm::map_to_vector(extremes, [&](ReduceOp op) {
    return builder.reduce(op.getCombiner(), tensor, llvm::ArrayRef(axes).take_back(rowRank));
  });
  // A kernel has one root, so two results share a kernel if they are parts of one value.
  if (byRow.size() == 2 && isFloat(type.getDType())) {
    Value both = MaterializeOp::create(builder, MapOp::create(builder, MapKind::Complex, byRow));
    byRow = {MapOp::create(builder, MapKind::Real, both),
             MapOp::create(builder, MapKind::Imag, both)};
  }
  for (auto [extreme, rows] : llvm::zip(extremes, byRow)) {
    ReduceOp op = extreme;
    op.replaceAllUsesWith(
        builder.reshape(builder.reduce(op.getCombiner(), rows, axes), op.getType().getShape()));
  }
}

void core::scheduleDynamicRanges(llvm::ArrayRef<CastOp> quantizations) {
  llvm::MapVector<Value, llvm::SmallSetVector<ReduceOp, 2>> extremesByInput;
  llvm::SetVector<Operation *> parameters;
  auto isTensor = [](Operation *op) { return !isScalar(op->getResult(0)); };
  for (CastOp cast : quantizations) {
    // The nearest range is this quantisation's. Those further back belong to earlier layers.
    Value ranged;
    for (Operation *op : findSources(cast, isTensor)) {
      if (op == cast || op->getNumResults() != 1 || isTensor(op))
        continue;
      for (ReduceOp extreme : findExtremes(op))
        if (!ranged || ranged == extreme.getInput()) {
          ranged = extreme.getInput();
          extremesByInput[ranged].insert(extreme);
          parameters.insert(op);
        }
    }
  }

  for (Operation *parameter : parameters) {
    mlir::OpBuilder builder(parameter->getContext());
    builder.setInsertionPointAfter(parameter);
    auto stored = MaterializeOp::create(builder, parameter->getLoc(), parameter->getResult(0));
    parameter->getResult(0).replaceAllUsesExcept(stored, stored);
  }
  for (auto &[input, extremes] : extremesByInput)
    reduceByRows(extremes.getArrayRef());
}
