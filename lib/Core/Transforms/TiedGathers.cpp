#include "rushlight/Core/TiedGathers.h"

#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Expansion.h"
#include "rushlight/Core/Indexing.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

static Value skipWidening(Value value) {
  auto cast = value.getDefiningOp<CastOp>();
  bool widens = cast && isHalf(getDType(cast.getInput())) && getDType(value) == DType::F32;
  return widens ? cast.getInput() : value;
}

/// Whether the same steps lead from the same elements to `table[i, j]` and to `matrix[j, i]`.
static bool isTranspose(Value table, Value matrix) {
  Indices indices = getVariables(".i", getTensorType(table).getSizes());
  auto readAlike = [&](Value first, Value second) {
    return findElement(first, indices) == findElement(second, {indices[1], indices[0]});
  };
  if (readAlike(table, matrix) || readAlike(skipWidening(table), skipWidening(matrix)))
    return true;
  Operation *first = table.getDefiningOp(), *second = matrix.getDefiningOp();
  if (!isExpansionStep(first) || !isExpansionStep(second) || getDType(table) != getDType(matrix) ||
      first->getName() != second->getName() ||
      first->getAttrDictionary() != second->getAttrDictionary() ||
      (mlir::isa<GatherOp>(first) && first->getOperand(0) != second->getOperand(0)))
    return false;
  return llvm::all_of_zip(getStepInputs(first), getStepInputs(second),
                          [](auto &a, auto &b) { return isTranspose(a.get(), b.get()); });
}

llvm::SmallVector<GatherOp> core::findTiedGathers(mlir::Block &body, Value matrix) {
  llvm::ArrayRef<SymInt> sizes = getTensorType(matrix).getSizes();
  if (sizes.size() != 2)
    return {};
  return llvm::filter_to_vector(body.getOps<GatherOp>(), [&](GatherOp gather) {
    return gather.getInput().getType().getShape() == Shape{sizes[1], sizes[0]} &&
           isTranspose(gather.getInput(), matrix);
  });
}

static void defineBefore(Value constant, Operation *user) {
  Operation *op = constant.getDefiningOp();
  if (op->isBeforeInBlock(user))
    return;
  for (Value operand : op->getOperands())
    defineBefore(operand, user);
  op->moveBefore(user);
}

void core::gatherFromColumns(llvm::ArrayRef<GatherOp> gathers, Value matrix) {
  for (GatherOp gather : gathers) {
    defineBefore(matrix, gather);
    mlir::ImplicitLocOpBuilder builder(gather.getLoc(), gather);
    Value table = PermuteOp::create(builder, matrix, llvm::SmallVector<int64_t>{1, 0});
    gather.getInputMutable().set(castInExpansion(builder, table, getDType(gather)));
  }
}
