#include "Updates.h"

#include "rushlight/Core/Indexing.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Builders.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// Whether `op` puts `updated`, a new value for `view`, back where the view came from.
static bool undoes(Operation *op, Operation *view, Value updated) {
  Value whole = view->getOperand(0);
  if (auto slice = mlir::dyn_cast<SliceOp>(view)) {
    auto insert = mlir::dyn_cast<InsertOp>(op);
    return insert && insert.getUpdate() == updated && insert.getTarget() == whole &&
           insert.getStarts() == slice.getStarts() && insert.getSteps() == slice.getSteps();
  }
  if (auto permute = mlir::dyn_cast<PermuteOp>(view)) {
    auto back = mlir::dyn_cast<PermuteOp>(op);
    return back && llvm::equal(back.getOrder(), mlir::invertPermutationVector(permute.getOrder()));
  }
  return mlir::isa<ReshapeOp>(op) && op->getResult(0).getType() == whole.getType();
}

static Operation *findUndoing(Operation *view, Value updated) {
  auto users = updated.getUsers();
  auto found = llvm::find_if(users, [&](Operation *user) { return undoes(user, view, updated); });
  return found == users.end() ? nullptr : *found;
}

namespace {
/// A view on the way up, with the program's own new values for it and for its parent, if any.
struct Step {
  Operation *view;
  Value updated, updatedWhole;
};
} // namespace

/// A permute or reshape can always be undone; a slice only if the program goes on to do that.
static llvm::SmallVector<Step> findSteps(Operation *writer) {
  llvm::SmallVector<Step> steps;
  Value updated = writer->getResult(0);
  Indices indices = getVariables(".i", getTensorType(updated).getSizes());
  for (Operation *view = writer->getOperand(0).getDefiningOp();
       llvm::isa_and_present<SliceOp, PermuteOp, ReshapeOp>(view);
       view = view->getOperand(0).getDefiningOp()) {
    if (isTangled(indices, getTensorType(view->getResult(0)).getSizes()))
      break;
    indices = getViewedIndices(view, indices);
    Operation *undoing = updated ? findUndoing(view, updated) : nullptr;
    // Writing early would force a copy of the whole for any reader that is still to come.
    auto readsLater = [&](Operation *user) {
      return user != undoing && !mlir::isa<OverwriteOp>(user) && writer->isBeforeInBlock(user);
    };
    if (mlir::isa<SliceOp>(view) &&
        (!undoing || llvm::any_of(view->getOperand(0).getUsers(), readsLater)))
      break;
    steps.push_back({view, updated, undoing ? undoing->getResult(0) : Value()});
    updated = steps.back().updatedWhole;
  }
  // A reshape shares its memory anyway.
  while (!steps.empty() && mlir::isa<ReshapeOp>(steps.back().view))
    steps.pop_back();
  return steps;
}

static Value putBack(mlir::OpBuilder &builder, Operation *view, Value updated) {
  Value whole = view->getOperand(0);
  if (auto slice = mlir::dyn_cast<SliceOp>(view))
    return InsertOp::create(builder, view->getLoc(), whole.getType(), whole, updated,
                            slice.getStarts(), slice.getSteps());
  if (auto permute = mlir::dyn_cast<PermuteOp>(view))
    return PermuteOp::create(builder, view->getLoc(), updated,
                             mlir::invertPermutationVector(permute.getOrder()));
  return ReshapeOp::create(builder, view->getLoc(), whole.getType(), updated);
}

/// Returns the insert that ends the new chain.
static Operation *rewrite(Operation *writer, llvm::ArrayRef<Step> steps) {
  mlir::OpBuilder builder(writer);
  Value value = builder.clone(*writer)->getResult(0);
  for (const Step &step : steps)
    value = putBack(builder, step.view, value);
  if (!value.getDefiningOp<InsertOp>()) {
    size_t rank = getTensorType(value).getRank();
    value =
        InsertOp::create(builder, writer->getLoc(), value.getType(),
                         steps.back().view->getOperand(0), value, Shape(rank, 0), Shape(rank, 1));
  }
  Operation *insert = value.getDefiningOp();
  for (Step step : llvm::reverse(steps)) {
    if (step.updatedWhole) {
      step.updatedWhole.replaceAllUsesWith(value);
      step.updatedWhole.getDefiningOp()->erase();
    }
    Operation *view = builder.clone(*step.view);
    view->setOperand(0, value);
    value = view->getResult(0);
  }
  writer->getResult(0).replaceAllUsesWith(value);
  return insert;
}

llvm::DenseMap<Operation *, Update> core::gatherUpdates(mlir::Block &body) {
  llvm::DenseMap<Operation *, Update> updates;
  for (Operation *op = &body.front(); op;) {
    llvm::SmallVector<Step> steps;
    if (mlir::isa<InsertOp, ScatterOp>(op))
      steps = findSteps(op);
    if (steps.empty()) {
      op = op->getNextNode();
      continue;
    }
    Operation *before = op->getPrevNode();
    Update &update = updates[rewrite(op, steps)];
    update.writer = before->getNextNode();
    for (const Step &step : steps)
      update.views.push_back(step.view);
    std::exchange(op, op->getNextNode())->erase();
  }
  return updates;
}
