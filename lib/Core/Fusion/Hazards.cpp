#include "Hazards.h"

#include "rushlight/Core/Analysis.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

Value core::getUpdatedTensor(Operation *op) {
  return mlir::isa<InsertOp, ScatterOp>(op) ? op->getOperand(0) : Value();
}

/// The value in memory that reading `value` comes down to.
static Value getViewedSource(Value value) {
  for (Operation *op = value.getDefiningOp();
       (isFree(op) || llvm::isa_and_present<BitcastOp>(op)) && op->getNumOperands() > 0;
       op = value.getDefiningOp())
    value = op->getOperand(0);
  return value;
}

Hazards::Hazards(mlir::Block &body) {
  // The values that may lie in the memory of an argument or a state.
  llvm::DenseSet<Value> lasting;
  for (OverwriteOp overwrite : body.getOps<OverwriteOp>())
    lasting.insert(overwrite.getTarget());

  for (Operation &op : body) {
    int64_t position = positions.size();
    positions[&op] = position;
    Value updated = getUpdatedTensor(&op);
    if (updated) {
      overwrittenAt[skipAliases(updated)] = position;
      if (lasting.contains(updated))
        lastingWrites.push_back(position);
    }
    bool sharesMemory = updated || isView(&op) || mlir::isa<BitcastOp>(op);
    if (sharesMemory && lasting.contains(op.getOperand(0)))
      lasting.insert(op.getResult(0));
  }
}

bool Hazards::operandsSurviveUntil(Operation *op, Operation *root) const {
  return llvm::none_of(op->getOperands(), [&](Value operand) {
    auto write = overwrittenAt.find(getViewedSource(operand));
    return write != overwrittenAt.end() && getPosition(op) <= write->second &&
           write->second <= getPosition(root);
  });
}

bool Hazards::hasLastingWriteBetween(Operation *op, Operation *root) const {
  auto next = llvm::upper_bound(lastingWrites, getPosition(op));
  return next != lastingWrites.end() && *next <= getPosition(root);
}
