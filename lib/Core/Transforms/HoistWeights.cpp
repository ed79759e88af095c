/// Moves weights and states, and work that depends only on weights, into the load function. A call
/// then reads them as globals.
#include "UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Core/StateNames.h"
#include "rushlight/Support/Error.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

namespace {
class Hoister {
public:
  explicit Hoister(mlir::ModuleOp module) : builder(module.getContext()) {
    builder.setInsertionPointToStart(module.getBody());
    auto load = mlir::func::FuncOp::create(builder, module.getLoc(), loadFunctionName,
                                           builder.getFunctionType({}, {}));
    builder.setInsertionPointToStart(load.addEntryBlock());
    builder.setInsertionPoint(mlir::func::ReturnOp::create(builder, module.getLoc()));
  }

  void hoistFrom(mlir::Block &body, bool withWork) {
    llvm::DenseSet<Value> loadTimeValues = findLoadTimeValues(body);
    auto isWorthKeeping = [&](Operation &op) {
      return mlir::isa<StateOp, WeightOp, LiteralOp>(op) ||
             (withWork && !isFree(&op) && op.getNumResults() &&
              loadTimeValues.contains(op.getResult(0)));
    };
    // Going backwards finds the last value of each chain of such work, and only that is kept.
    llvm::DenseSet<Value> neededInCall;
    llvm::SmallVector<Operation *> moved;
    for (Operation &op : llvm::reverse(body)) {
      if (op.getNumResults() > 0 && !hasEffects(&op) && !isRequired(&op) &&
          !neededInCall.contains(op.getResult(0)))
        continue;
      if (isWorthKeeping(op))
        moved.push_back(&op);
      else
        neededInCall.insert_range(op.getOperands());
    }

    mlir::IRMapping copies;
    llvm::SmallVector<int64_t> globals;
    // The largest come first, as each is in memory twice while it is packed.
    llvm::sort(moved, [](Operation *lhs, Operation *rhs) {
      auto getBytes = [](Operation *op) {
        return getTensorType(op->getResult(0)).getByteCount().getConstantTerm();
      };
      return getBytes(lhs) == getBytes(rhs) ? lhs->isBeforeInBlock(rhs)
                                            : getBytes(lhs) > getBytes(rhs);
    });
    for (Operation *op : moved)
      globals.push_back(addGlobal(op, copies));
    for (auto [op, global] : llvm::zip(moved, globals)) {
      mlir::OpBuilder here(op);
      op->replaceAllUsesWith(LoadGlobalOp::create(here, op->getLoc(), op->getResult(0).getType(),
                                                  global, mlir::isa<StateOp>(op)));
    }
    dropDeadOps(body);
  }

private:
  int64_t addGlobal(Operation *op, mlir::IRMapping &copies) {
    auto state = mlir::dyn_cast<StateOp>(op);
    Value value = copyToLoad(state ? op->getOperand(0) : Value(op->getResult(0)), copies);
    auto [entry, isNew] =
        globals.try_emplace({value, state ? state.getNameAttr() : nullptr}, globals.size());
    if (!isNew)
      return entry->second;
    auto store = StoreGlobalOp::create(builder, op->getLoc(), entry->second, value, bool(state));
    if (state)
      store->setAttr(stateNameAttrName, state.getNameAttr());
    return entry->second;
  }

  /// Copies `value` and all that it depends on, sharing what the load function already computes.
  Value copyToLoad(Value value, mlir::IRMapping &copies) {
    llvm::SmallVector<Value> pending = {value};
    while (!pending.empty()) {
      Value next = pending.back();
      Operation *op = next.getDefiningOp();
      RUSHLIGHT_ASSERT(op != nullptr);
      size_t depth = pending.size();
      for (Value operand : op->getOperands())
        if (!copies.contains(operand))
          pending.push_back(operand);
      if (pending.size() > depth)
        continue;
      pending.pop_back();
      Operation *copy = builder.clone(*op, copies);
      if (Operation *first = unique.findOrAdd(copy); first != copy) {
        copies.map(next, first->getResult(0));
        copy->erase();
      }
    }
    return copies.lookup(value);
  }

  mlir::OpBuilder builder;
  UniqueOps unique;
  llvm::DenseMap<std::pair<Value, mlir::StringAttr>, int64_t> globals;
};
} // namespace

std::unique_ptr<mlir::Pass> core::createHoistWeightsPass(bool withWork) {
  return makePass("rushlight-hoist-weights", "Move weights, and work on them, to load time",
                  [=](mlir::ModuleOp module) {
                    auto functions = llvm::to_vector(module.getOps<mlir::func::FuncOp>());
                    Hoister hoister(module);
                    for (mlir::func::FuncOp function : functions)
                      hoister.hoistFrom(function.front(), withWork);
                  });
}
