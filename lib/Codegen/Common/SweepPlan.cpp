#include "SweepPlan.h"

#include "BodyEvaluator.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

SweepPlan::SweepPlan(mlir::Block &body, llvm::ArrayRef<SymInt> variables) {
  // The first sweep in which each op can be computed.
  llvm::DenseMap<Operation *, size_t> ready;
  auto getSweep = [&](size_t number) -> Sweep & {
    sweeps.resize(std::max(sweeps.size(), number + 1));
    return sweeps[number];
  };
  for (Operation &op : body) {
    SymInt expression = BodyEvaluator::getExpression(&op);
    auto store = mlir::dyn_cast<StoreOp>(op);
    bool varies =
        mlir::isa<ProductOp, YieldOp>(op) || (store && !store.getIndices().empty()) ||
        llvm::any_of(variables, [&](SymInt variable) { return expression.dependsOn(variable); });
    size_t number = 0;
    for (Value operand : op.getOperands()) {
      varies |= varying.contains(operand.getDefiningOp());
      number = std::max(number, ready[operand.getDefiningOp()]);
    }
    if (auto accumulate = mlir::dyn_cast<AccumulateOp>(op)) {
      getSweep(number).accumulations.push_back(accumulate);
      varies = accumulate.getRunning();
      number += !varies;
    } else if (mlir::isa<YieldOp>(op)) {
      // It goes in the last sweep, so that what it yields may overwrite the product.
      getSweep(std::max(number + 1, sweeps.size()) - 1).effects.push_back(&op);
    } else if (BodyEvaluator::isEffect(&op)) {
      (varies ? getSweep(number).effects : finalEffects).push_back(&op);
    } else if (mlir::isa<ProductOp>(op)) {
      product = mlir::cast<ProductOp>(op);
    }
    ready[&op] = number;
    if (varies)
      varying.insert(&op);
  }
}

DType codegen::getAccumulatorType(AccumulateOp op) {
  return getDType(op) == DType::F32 && op.getRunning() ? DType::F64 : getDType(op);
}
