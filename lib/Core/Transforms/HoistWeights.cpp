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

#include <map>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// The ops of a function whose results become globals.
static llvm::SmallVector<Operation *> findMoved(mlir::Block &body, bool withWork) {
  llvm::DenseSet<Value> loadTimeValues = findLoadTimeValues(body);
  auto isWorthKeeping = [&](Operation &op) {
    // As a global of its own, this would map the weight's pages a second time.
    if (mlir::isa<BitcastOp>(op) && skipAliases(op.getResult(0)).getDefiningOp<WeightOp>())
      return false;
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
  std::ranges::reverse(moved);
  return moved;
}

static int64_t countBytes(Value value) {
  return getTensorType(value).getByteCount().getConstantTerm();
}

/// A weight is in memory twice from its first use until its last. So all that is made of one, such
/// as its codes and its scales, stays together, and the largest come while the least else is held.
static void sortForLoading(llvm::SmallVectorImpl<Operation *> &moved,
                           llvm::ArrayRef<mlir::func::FuncOp> functions) {
  struct Origin {
    int64_t bytes = 0, number = 0;
  };
  llvm::DenseMap<Value, Origin> origins;
  llvm::DenseMap<std::pair<mlir::StringAttr, mlir::StringAttr>, int64_t> numbers;
  for (mlir::func::FuncOp function : functions)
    for (Operation &op : function.front()) {
      if (op.getNumResults() != 1)
        continue;
      Origin largest;
      if (auto weight = mlir::dyn_cast<WeightOp>(op)) {
        auto entry =
            numbers.try_emplace({weight.getScopeAttr(), weight.getKeyAttr()}, numbers.size());
        largest = {countBytes(weight), entry.first->second};
      }
      for (Value operand : op.getOperands())
        if (Origin other = origins.lookup(operand); other.bytes > largest.bytes)
          largest = other;
      // The weights of a stack count as one.
      if (mlir::isa<InsertOp>(op))
        largest.bytes = std::max(largest.bytes, countBytes(op.getResult(0)));
      origins[op.getResult(0)] = largest;
    }
  std::map<std::array<int64_t, 4>, Operation *> sorted;
  for (auto [position, op] : llvm::enumerate(moved)) {
    Origin origin = origins.lookup(op->getResult(0));
    sorted[{-origin.bytes, origin.number, -countBytes(op->getResult(0)), int64_t(position)}] = op;
  }
  llvm::copy(llvm::make_second_range(sorted), moved.begin());
}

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

  void hoist(llvm::ArrayRef<Operation *> moved) {
    mlir::IRMapping copies;
    auto numbers = llvm::map_to_vector(moved, [&](Operation *op) { return addGlobal(op, copies); });
    for (auto [op, global] : llvm::zip(moved, numbers)) {
      mlir::OpBuilder here(op);
      op->replaceAllUsesWith(LoadGlobalOp::create(here, op->getLoc(), op->getResult(0).getType(),
                                                  global, mlir::isa<StateOp>(op)));
    }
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

static void hoistWeights(mlir::ModuleOp module, bool withWork) {
  auto functions = llvm::to_vector(module.getOps<mlir::func::FuncOp>());
  llvm::SmallVector<Operation *> moved;
  for (mlir::func::FuncOp function : functions)
    llvm::append_range(moved, findMoved(function.front(), withWork));
  sortForLoading(moved, functions);
  Hoister(module).hoist(moved);
  for (mlir::func::FuncOp function : functions)
    dropDeadOps(function.front());
}

std::unique_ptr<mlir::Pass> core::createHoistWeightsPass(bool withWork) {
  return makePass("rushlight-hoist-weights", "Move weights, and work on them, to load time",
                  [=](mlir::ModuleOp module) { hoistWeights(module, withWork); });
}
