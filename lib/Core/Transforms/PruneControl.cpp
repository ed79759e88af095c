#include "Guards.h"
#include "rushlight/Core/Control.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include <unordered_set>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::func::FuncOp;

static void updateType(FuncOp body) {
  body.setFunctionType(mlir::FunctionType::get(body.getContext(), body.front().getArgumentTypes(),
                                               body.front().back().getOperandTypes()));
}

static Shape dropSome(llvm::ArrayRef<SymInt> values, const llvm::BitVector &dropped) {
  Shape kept;
  for (auto [index, value] : llvm::enumerate(values))
    if (!dropped[index])
      kept.push_back(value);
  return kept;
}

static void dropUnusedInputs(Operation *op, llvm::ArrayRef<FuncOp> bodies) {
  llvm::BitVector unused(op->getNumOperands());
  unused.set(mlir::isa<LoopOp>(op) ? op->getNumResults() : 0, unused.size());
  for (FuncOp body : bodies)
    for (mlir::BlockArgument argument : body.getArguments())
      if (!argument.use_empty())
        unused.reset(argument.getArgNumber());
  op->eraseOperands(unused);
  for (FuncOp body : bodies) {
    body.front().eraseArguments(unused);
    updateType(body);
  }
}

static void eraseWithBodies(Operation *op) {
  for (FuncOp body : getBodies(op)) {
    for (Operation &nested : llvm::make_early_inc_range(llvm::reverse(body.front())))
      eraseWithBodies(&nested);
    body.erase();
  }
  op->erase();
}

namespace {
/// Works from the last op to the first, so it has seen all uses of a symbol when it comes to the op
/// that defines it.
class Pruner {
public:
  /// Returns whether the function holds a check or a required guard, which keeps its caller alive.
  bool prune(FuncOp function) {
    bool hasCheck = false;
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(function.front()))) {
      if (isControl(&op))
        hasCheck |= pruneControl(&op);
      else if (isDead(&op))
        op.erase();
      else {
        hasCheck |= mlir::isa<CheckOp>(op) || isRequired(&op);
        noteSymbols(&op);
      }
    }
    return hasCheck;
  }

private:
  bool isDead(Operation *op) {
    auto isUsed = [&](SymInt symbol) { return used.contains(symbol); };
    return (op->getNumResults() > 0 || isControl(op) || mlir::isa<ReadOp>(op)) && op->use_empty() &&
           !isRequired(op) && llvm::none_of(getDefinedSymbols(op), isUsed);
  }

  void noteSymbols(Operation *op) {
    forEachExpression(op, [&](SymInt expression) {
      for (SymInt symbol : expression.getSymbols())
        used.insert(symbol);
    });
  }

  bool pruneControl(Operation *op) {
    llvm::SmallVector<FuncOp, 2> bodies = getBodies(op);
    if (auto branch = mlir::dyn_cast<BranchOp>(op))
      op = dropUnusedResults(branch, bodies);
    bool isUnused = isDead(op), hasCheck = false;
    for (FuncOp body : bodies)
      hasCheck |= prune(body);
    if (isUnused && !hasCheck) {
      eraseWithBodies(op);
      return false;
    }
    dropUnusedInputs(op, bodies);
    noteSymbols(op);
    return hasCheck;
  }

  BranchOp dropUnusedResults(BranchOp op, llvm::ArrayRef<FuncOp> bodies) {
    llvm::BitVector unusedResults, unusedSymbols;
    llvm::SmallVector<mlir::Value> kept;
    for (mlir::Value result : op.getResults()) {
      unusedResults.push_back(result.use_empty());
      if (result.use_empty())
        continue;
      kept.push_back(result);
      for (SymInt size : getTensorType(result).getSizes())
        used.insert(size);
    }
    for (SymInt symbol : op.getSymbols())
      unusedSymbols.push_back(!used.contains(symbol));
    for (FuncOp body : bodies) {
      body.front().back().eraseOperands(unusedResults);
      setIntegers(body, dropSome(getIntegers(body), unusedSymbols));
    }
    mlir::OpBuilder builder(op);
    auto smaller = BranchOp::create(builder, op.getLoc(), mlir::ValueRange(kept).getTypes(),
                                    op.getCondition(), op.getIfTrue(), op.getIfFalse(),
                                    op.getInputs(), dropSome(op.getSymbols(), unusedSymbols));
    for (auto [old, result] : llvm::zip(kept, smaller.getResults()))
      old.replaceAllUsesWith(result);
    op.erase();
    return smaller;
  }

  std::unordered_set<SymInt> used;
};
} // namespace

static void pruneControl(mlir::ModuleOp module) {
  auto isCandidate = [](FuncOp function) {
    return !isBody(function) &&
           llvm::any_of(function.front(), llvm::IsaPred<ReadOp, BranchOp, LoopOp>);
  };
  for (FuncOp entry : llvm::filter_to_vector(module.getOps<FuncOp>(), isCandidate))
    Pruner().prune(entry);
}

std::unique_ptr<mlir::Pass> core::createPruneControlPass() {
  return makePass("rushlight-prune-control", "Drop unused reads, branches and loops", pruneControl);
}
