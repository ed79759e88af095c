#include "Guards.h"

#include "rushlight/Core/Control.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// Other guards stand for limits of the tracer: the range of a symbol, or a tensor that it has lost
/// track of, for which it guards a constant. They matter only to what uses them.
static bool guardsData(GuardOp op) {
  return !op.getInput().getDefiningOp<ConstantOp>() &&
         !(op->hasOneUse() && mlir::isa<ReadOp>(*op->user_begin()));
}

/// Not those that need stored data: a weight that no result depends on need not be given.
static void requireGuards(mlir::Block &body) {
  llvm::DenseSet<Value> varying(llvm::from_range, body.getArguments()), stored;
  for (Operation &op : body) {
    auto follows = [&](const llvm::DenseSet<Value> &values) {
      return llvm::any_of(op.getOperands(), [&](Value value) { return values.contains(value); });
    };
    bool varies = follows(varying) || hasEffects(&op) || mlir::isa<SizeOp>(op);
    bool isStored = follows(stored) || mlir::isa<WeightOp, LiteralOp, StateOp>(op);
    if (varies)
      varying.insert_range(op.getResults());
    if (isStored)
      stored.insert_range(op.getResults());
    if (auto guard = mlir::dyn_cast<GuardOp>(op); guard && varies && !isStored && guardsData(guard))
      op.setDiscardableAttr(requiredAttrName, mlir::UnitAttr::get(op.getContext()));
  }
}

bool core::isRequired(Operation *op) {
  auto launch = mlir::dyn_cast<LaunchOp>(op);
  return launch ? !launch.getFaults().empty() : op->hasAttr(requiredAttrName);
}

std::unique_ptr<mlir::Pass> core::createRequireGuardsPass() {
  return makePass("rushlight-require-guards", "Keep the guards on data that no result depends on",
                  [](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      requireGuards(function.front());
                  });
}
