#include "Guards.h"

#include "rushlight/Core/Control.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// The ops that a result, a write or a symbol depends on.
static llvm::DenseSet<Operation *> findLiveOps(mlir::Block &body) {
  llvm::DenseSet<Operation *> live;
  for (Operation &op : llvm::reverse(body))
    if (op.getNumResults() == 0 || hasEffects(&op) ||
        llvm::any_of(op.getUsers(), [&](Operation *user) { return live.contains(user); }))
      live.insert(&op);
  return live;
}

/// Whether the guard checks what PyTorch would. The others stand for limits of the tracer, and
/// matter only to what uses them: one before a `core.read` bounds a symbol, and one on a constant
/// marks a tensor whose contents the tracer has lost track of.
static bool guardsData(GuardOp op) {
  return !op.getInput().getDefiningOp<ConstantOp>() &&
         !(op->hasOneUse() && mlir::isa<ReadOp>(*op->user_begin()));
}

static void requireGuards(mlir::Block &body) {
  llvm::DenseSet<Operation *> live = findLiveOps(body);
  llvm::DenseSet<Value> varying(llvm::from_range, body.getArguments()), lacking;
  for (Operation &op : body) {
    auto follows = [&](const llvm::DenseSet<Value> &values) {
      return llvm::any_of(op.getOperands(), [&](Value value) { return values.contains(value); });
    };
    bool varies = follows(varying) || hasEffects(&op) || mlir::isa<StateOp, SizeOp>(op);
    // A weight that no result depends on need not be given.
    bool lacks = follows(lacking) || (mlir::isa<WeightOp>(op) && !live.contains(&op));
    if (varies)
      varying.insert_range(op.getResults());
    if (lacks)
      lacking.insert_range(op.getResults());
    if (auto guard = mlir::dyn_cast<GuardOp>(op); guard && varies && !lacks && guardsData(guard))
      op.setDiscardableAttr(requiredAttrName, mlir::UnitAttr::get(op.getContext()));
  }
}

bool core::isRequired(Operation *op) {
  auto launch = mlir::dyn_cast<LaunchOp>(op);
  return launch ? !launch.getFaults().empty() : op->hasAttr(requiredAttrName);
}

llvm::SmallVector<Operation *, 2> core::detachGuard(GuardOp guard) {
  mlir::ImplicitLocOpBuilder builder(guard.getLoc(), guard);
  TensorType type = guard.getType();
  Value input = guard.getInput(), valid = guard.getValid();
  auto fill = [&](int64_t number) -> Value {
    Value one = ConstantOp::create(builder, type.with(Shape()), uint64_t(number));
    one = ReshapeOp::create(builder, type.with(Shape(type.getRank(), 1)), one);
    return BroadcastOp::create(builder, type, one);
  };
  auto reduceRows = [&](Combiner combiner, Value value) -> Value {
    Shape rows = type.getShape();
    rows.pop_back();
    return ReduceOp::create(builder, getTensorType(value).with(rows), combiner, value,
                            llvm::ArrayRef<int64_t>{type.getRank() - 1});
  };
  auto safe = MapOp::create(builder, MapKind::Select, mlir::ValueRange{valid, input, fill(0)});
  auto bad = MapOp::create(builder, MapKind::Select,
                           mlir::ValueRange{valid, fill(llvm::minIntN(64)), input});
  guard.getResult().replaceAllUsesWith(safe);
  guard->setOperands({reduceRows(Combiner::Max, bad), reduceRows(Combiner::Min, valid)});
  guard->getResult(0).setType(guard.getInput().getType());
  guard->setDiscardableAttr(requiredAttrName, builder.getUnitAttr());
  return {safe, bad};
}

std::unique_ptr<mlir::Pass> core::createRequireGuardsPass() {
  return makePass("rushlight-require-guards", "Keep the guards on data that no result depends on",
                  [](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      requireGuards(function.front());
                  });
}
