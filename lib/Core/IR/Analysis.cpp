#include "rushlight/Core/Analysis.h"

#include "rushlight/Core/Control.h"

using namespace rushlight;
using namespace rushlight::core;

bool core::isView(mlir::Operation *op) {
  return llvm::isa_and_present<ReshapeOp, BroadcastOp, PermuteOp, SliceOp, StridedOp>(op);
}

bool core::isFree(mlir::Operation *op) {
  if (auto cast = llvm::dyn_cast_if_present<CastOp>(op))
    return getByteSize(cast.getType().getDType()) >=
           getByteSize(cast.getInput().getType().getDType());
  return isView(op) || llvm::isa_and_present<ConstantOp, SizeOp, IotaOp, UndefinedOp>(op);
}

mlir::Value core::skipViews(mlir::Value value) {
  while (isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

mlir::Value core::skipAliases(mlir::Value value) {
  while (llvm::isa_and_present<ReshapeOp, BitcastOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

mlir::Value core::findPaddingValue(InsertOp op) {
  auto background = op.getTarget().getDefiningOp<BroadcastOp>();
  bool isPadding = background && background.getInput().getType().getElementCount() == 1 &&
                   llvm::all_of(op.getSteps(), [](SymInt step) { return step == 1; });
  return isPadding ? background.getInput() : mlir::Value();
}

mlir::Value core::getAllocation(mlir::Value value) {
  while (true) {
    value = skipAliases(value);
    auto launch = value.getDefiningOp<LaunchOp>();
    if (!launch || !launch.getTarget() || value != launch.getResult(0))
      return value;
    value = launch.getTarget();
  }
}

llvm::DenseMap<mlir::Value, mlir::Operation *> core::findLastUsers(mlir::Block &body) {
  // It is bound afresh, so the pages that a kernel has read need not wait for that.
  auto keepsWeight = [](mlir::Operation &op) {
    return mlir::isa<StoreGlobalOp>(op) && skipAliases(op.getOperand(0)).getDefiningOp<WeightOp>();
  };
  llvm::DenseMap<mlir::Value, mlir::Operation *> lastUsers;
  for (mlir::Operation &op : body)
    if (!mlir::isa<ReshapeOp, BitcastOp>(op) && !keepsWeight(op))
      for (mlir::ValueRange values :
           {mlir::ValueRange(op.getOperands()), mlir::ValueRange(op.getResults())})
        for (mlir::Value value : values)
          lastUsers[getAllocation(value)] = &op;
  return lastUsers;
}

static bool mentionsSymbols(mlir::Operation &op) {
  bool isSymbolic = false;
  forEachExpression(&op, [&](SymInt expression) { isSymbolic |= !expression.isConstant(); });
  return isSymbolic;
}

llvm::DenseSet<mlir::Value> core::findConstantValues(mlir::Block &body) {
  llvm::DenseSet<mlir::Value> constants;
  auto isConstant = [&](mlir::Value value) { return constants.contains(value); };
  // A guard in a branch that is never taken must not fail the load.
  bool isConditional = isBody(mlir::cast<mlir::func::FuncOp>(body.getParentOp()));
  for (mlir::Operation &op : body)
    if (op.getNumResults() == 1 && !mlir::isa<StateOp, LoadGlobalOp>(op) && !hasEffects(&op) &&
        !(isConditional && mlir::isa<GuardOp>(op)) && llvm::all_of(op.getOperands(), isConstant) &&
        !mentionsSymbols(op))
      constants.insert(op.getResult(0));
  return constants;
}

llvm::DenseSet<mlir::Value> core::findLoadTimeValues(mlir::Block &body) {
  // A table may follow from a few numbers, such as frequencies, but not from a quantised matrix.
  constexpr int64_t maxTableBytes = 4 << 20, maxSeedBytes = 64 << 10;
  llvm::DenseSet<mlir::Value> loadTimeValues;
  // For each constant value, the largest weight behind it. A sum would count some weights twice.
  llvm::DenseMap<mlir::Value, int64_t> weightBytes;
  llvm::DenseSet<mlir::Value> constants = findConstantValues(body);
  for (mlir::Operation &op : body) {
    if (op.getNumResults() != 1 || !constants.contains(op.getResult(0)))
      continue;
    mlir::Value result = op.getResult(0);
    int64_t bytes = *getTensorType(result).getByteCount().getConstant();
    // What a back end has asked to have in memory is kept, whatever its size.
    int64_t replaced = mlir::isa<WeightOp, LiteralOp, PackOp, MaterializeOp>(op) ? bytes : 0;
    for (mlir::Value operand : op.getOperands())
      replaced = std::max(replaced, weightBytes[operand]);
    // The parts of a concatenation do add up.
    auto insert = mlir::dyn_cast<InsertOp>(op);
    if (insert) {
      int64_t partBytes = *insert.getUpdate().getType().getByteCount().getConstant();
      int64_t sum = weightBytes.lookup(insert.getTarget()) +
                    std::min(weightBytes.lookup(insert.getUpdate()), partBytes);
      replaced = std::max(replaced, std::min(sum, bytes));
    }
    weightBytes[result] = replaced;
    if (bytes > (replaced <= maxSeedBytes ? maxTableBytes : replaced) ||
        op.hasAttr(recomputedAttrName))
      continue;
    loadTimeValues.insert(result);
    // The inserts before it fill the same memory.
    while (insert) {
      insert = insert.getTarget().getDefiningOp<InsertOp>();
      if (insert && !loadTimeValues.insert(insert).second)
        break;
    }
  }
  return loadTimeValues;
}
