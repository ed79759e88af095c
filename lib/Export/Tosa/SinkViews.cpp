#include "Rewriter.h"
#include "Steps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Torch/TorchDialect.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using mlir::Operation;
using mlir::Value;

static Value skipBroadcast(Value value) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  return broadcast && !isDecidedAtRunTime(broadcast) ? broadcast.getInput() : value;
}

/// A view of a broadcast becomes a broadcast of a view, where that is plain.
static Value sinkBroadcastPastView(Operation *view) {
  Rewriter b(view);
  Value result = view->getResult(0), small = skipBroadcast(view->getOperand(0));
  if (small == view->getOperand(0))
    return {};
  Shape sizes = getShape(result);
  if (getTensorType(small).getElementCount() == 1)
    return b.broadcast(b.reshape(small, Shape(sizes.size(), 1)), sizes);
  auto permute = mlir::dyn_cast<PermuteOp>(view);
  return permute ? b.broadcast(b.reorder(small, permute.getOrder()), sizes) : Value();
}

static Value sinkBroadcasts(Operation *op) {
  TensorType type = getTensorType(op->getResult(0));
  auto operands = llvm::map_to_vector(op->getOperands(), skipBroadcast);
  Shape joint(type.getRank(), 1);
  for (Value operand : operands)
    for (auto [whole, size] : llvm::zip(joint, getShape(operand)))
      whole = size == 1 ? whole : size;
  if (joint == type.getShape())
    return {};
  Rewriter b(op);
  for (Value &operand : operands)
    operand = b.broadcast(operand, joint);
  return b.broadcast(b.repeat(op, operands, type.with(joint)), type.getShape());
}

/// `images` have their channels last, as TOSA's ops want them. Other permutes stay where they are,
/// as a second one that undoes them is unlikely to follow.
static Value sinkPermutes(Operation *op, llvm::DenseSet<Value> &images) {
  llvm::ArrayRef<int64_t> order;
  for (Value operand : op->getOperands())
    if (auto permute = operand.getDefiningOp<PermuteOp>();
        permute && images.contains(skipViews(permute)))
      order = permute.getOrder();
  auto isFreeToMove = [&](Value operand) {
    auto permute = operand.getDefiningOp<PermuteOp>();
    return permute ? permute.getOrder() == order : skipBroadcast(operand) != operand;
  };
  if (order.empty() || !llvm::all_of(op->getOperands(), isFreeToMove))
    return {};
  Rewriter b(op);
  llvm::SmallVector<int64_t> inverse(order.size());
  Shape sizes(order.size());
  for (auto [place, axis, size] : llvm::enumerate(order, getShape(op->getResult(0)))) {
    inverse[axis] = int64_t(place);
    sizes[axis] = size;
  }
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return b.broadcast(b.reorder(skipBroadcast(operand), inverse), sizes);
  });
  Value image = b.repeat(op, operands, getTensorType(op->getResult(0)).with(sizes));
  images.insert(image);
  return b.reorder(image, order);
}

void tosa::sinkViews(mlir::ModuleOp module) {
  llvm::DenseSet<Value> images;
  for (Operation *op : listOps(module)) {
    Value result;
    if (auto native = mlir::dyn_cast<torch::OperatorOp>(op)) {
      if (native.getName().ends_with("2d") || native.getName().ends_with("3d"))
        images.insert(native.getResult(0));
    } else if (mlir::isa<MapOp, CastOp>(op)) {
      result = sinkBroadcasts(op);
      result = result ? result : sinkPermutes(op, images);
    } else if (isView(op)) {
      result = sinkBroadcastPastView(op);
    }
    if (result)
      op->getResult(0).replaceAllUsesWith(result);
  }
}
