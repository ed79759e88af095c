/// Gives memory semantics to a function of values. An update runs in the memory of its target, so
/// this inserts a copy wherever another reader, the caller or a later call would see that.
#include "Fusion/KernelBuilder.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Control.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

namespace {
class CopyInserter {
public:
  CopyInserter(mlir::Block &body, KernelTable &kernels) : body(body), kernels(kernels) {
    for (OverwriteOp overwrite : body.getOps<OverwriteOp>())
      (overwrite->hasAttr(resizesAttrName) ? replacements : overwrites).push_back(overwrite);
    for (OverwriteOp overwrite : overwrites)
      writable.insert(overwrite.getTarget());
    for (Operation &op : body) {
      // The target of an overwrite is not read, and an alias reads nothing.
      size_t skipped = mlir::isa<OverwriteOp, ReshapeOp, BitcastOp>(op) ? 1 : 0;
      for (Value operand : op.getOperands().drop_front(skipped))
        lastReader[skipAliases(operand)] = &op;
      if (auto store = mlir::dyn_cast<StoreGlobalOp>(op))
        kept.insert(skipAliases(store.getValue()));
    }
  }

  void run() {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(body))) {
      if (auto launch = mlir::dyn_cast<LaunchOp>(op); launch && !canRunInPlace(launch))
        replaceWithCopy(launch.getTargetMutable()[0]);
      else if (auto store = mlir::dyn_cast<StoreGlobalOp>(op); store && store.getIsState())
        replaceWithCopy(store.getValueMutable());
      else if (isControl(op))
        handOver(op);
    }
    llvm::DenseSet<Value> returned;
    for (mlir::OpOperand &result : body.getTerminator()->getOpOperands()) {
      Value allocation = getAllocation(result.get());
      if (!isOwned(allocation) || !returned.insert(allocation).second)
        replaceWithCopy(result);
    }
    for (OverwriteOp replacement : replacements)
      replaceWithCopy(replacement.getValueMutable());
    applyOverwrites();
    replaceStates();
  }

private:
  /// Whether the function made the value, or was given its memory.
  bool isOwned(Value value) {
    if (auto argument = mlir::dyn_cast<mlir::BlockArgument>(value))
      return mlir::cast<mlir::func::FuncOp>(body.getParentOp())
                 .getArgAttr(argument.getArgNumber(), ownedAttrName) != nullptr;
    return mlir::isa<LaunchOp, BranchOp, LoopOp, ExchangeOp>(value.getDefiningOp());
  }

  /// A loop owns what it carries, and a branch owns the inputs that nothing needs after it.
  void handOver(Operation *op) {
    llvm::SmallVector<mlir::func::FuncOp, 2> bodies = getBodies(op);
    bool isLoop = mlir::isa<LoopOp>(op);
    for (mlir::OpOperand &input :
         op->getOpOperands().take_front(isLoop ? op->getNumResults() : op->getNumOperands())) {
      Value value = skipAliases(input.get());
      auto isSame = [&](Value other) { return skipAliases(other) == value; };
      if (!isOwned(getAllocation(value)) || lastReader.lookup(value) != op ||
          llvm::count_if(op->getOperands(), isSame) > 1) {
        if (!isLoop)
          continue;
        replaceWithCopy(input);
      }
      for (mlir::func::FuncOp function : bodies)
        function.setArgAttr(input.getOperandNumber(), ownedAttrName,
                            mlir::UnitAttr::get(op->getContext()));
    }
  }

  bool canRunInPlace(LaunchOp launch) {
    if (!launch.getTarget())
      return true;
    Value target = skipAliases(launch.getTarget());
    auto isTarget = [&](Value input) { return skipAliases(input) == target; };
    return (isOwned(target) || writable.contains(target)) && !kept.contains(target) &&
           lastReader.lookup(target) == launch && llvm::none_of(launch.getInputs(), isTarget);
  }

  /// Turns overwrites into copies at the end of the function, when nothing reads the old values any
  /// more. A value that was computed in the memory of its target needs no copy.
  void applyOverwrites() {
    for (OverwriteOp overwrite : overwrites)
      overwrite->moveBefore(body.getTerminator());
    mlir::OpBuilder atEnd(body.getTerminator());
    for (OverwriteOp overwrite : overwrites) {
      Value allocation = getAllocation(overwrite.getValue());
      if (allocation == overwrite.getTarget())
        continue;
      // One argument may be overwritten with what another held.
      if (writable.contains(allocation))
        replaceWithCopy(overwrite.getValueMutable());
      launchCopy(kernels, atEnd, overwrite.getValue(), overwrite.getTarget());
    }
    for (OverwriteOp overwrite : overwrites) {
      if (auto argument = mlir::dyn_cast<mlir::BlockArgument>(overwrite.getTarget()))
        mlir::cast<mlir::func::FuncOp>(body.getParentOp())
            .setArgAttr(argument.getArgNumber(), writtenAttrName, atEnd.getUnitAttr());
      overwrite.erase();
    }
  }

  /// Stores the states whose sizes change. This must follow the overwrites, which set those sizes.
  void replaceStates() {
    mlir::OpBuilder atEnd(body.getTerminator());
    for (OverwriteOp replacement : replacements) {
      StoreGlobalOp::create(atEnd, replacement.getLoc(),
                            replacement.getTarget().getDefiningOp<LoadGlobalOp>().getIndex(),
                            replacement.getValue(), /*isState=*/true);
      replacement.erase();
    }
  }

  void replaceWithCopy(mlir::OpOperand &use) {
    mlir::OpBuilder builder(use.getOwner());
    use.set(launchCopy(kernels, builder, use.get()));
  }

  mlir::Block &body;
  KernelTable &kernels;
  /// An overwrite fills the memory of its target. A replacement gives a state new memory.
  llvm::SmallVector<OverwriteOp> overwrites, replacements;
  /// The arguments and states that end up overwritten, so that updates may use their memory.
  llvm::DenseSet<Value> writable;
  /// The values that are stored in globals, and so must not be updated in place.
  llvm::DenseSet<Value> kept;
  llvm::DenseMap<Value, Operation *> lastReader;
};
} // namespace

std::unique_ptr<mlir::Pass> core::createInsertCopiesPass() {
  return makePass("rushlight-insert-copies", "Copy where memory cannot be shared or reused",
                  [](mlir::ModuleOp module) {
                    KernelTable kernels(module);
                    for (auto function : llvm::to_vector(module.getOps<mlir::func::FuncOp>()))
                      CopyInserter(function.front(), kernels).run();
                  });
}
