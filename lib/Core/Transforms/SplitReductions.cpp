#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/IR/Builders.h"

using namespace rushlight;
using namespace rushlight::core;

static bool isWorthSplitting(ReduceOp op, const Limits::SplitReductions &limits) {
  TensorType input = op.getInput().getType();
  bool isAlongRows = llvm::is_contained(op.getAxes(), input.getRank() - 1);
  int64_t maxResults = isAlongRows ? limits.maxRowResults : limits.maxColumnResults;
  return (op.getType().getElementCount() <= maxResults).isTrue() &&
         (input.getElementCount() >= limits.minElements).isTrue();
}

/// Cuts the first axis that divides evenly.
static void split(ReduceOp op, const Limits::SplitReductions &limits) {
  if (!isWorthSplitting(op, limits))
    return;
  Shape sizes = op.getInput().getType().getShape();
  llvm::ArrayRef<int64_t> axes = op.getAxes();
  for (auto [number, axis] : llvm::enumerate(axes)) {
    int64_t size = sizes[axis].getConstant().value_or(1), parts = std::min(size, limits.maxParts);
    while (parts >= limits.minParts && size % parts != 0)
      --parts;
    if (parts < limits.minParts)
      continue;
    sizes[axis] = size / parts;
    sizes.insert(sizes.begin() + axis, parts);
    llvm::SmallVector<int64_t> firstAxes(axes);
    for (int64_t &later : llvm::drop_begin(firstAxes, number))
      ++later;
    Shape partialSizes = op.getType().getShape();
    int64_t partsAxis = axis - number;
    partialSizes.insert(partialSizes.begin() + partsAxis, parts);

    mlir::OpBuilder builder(op);
    mlir::Value cut =
        ReshapeOp::create(builder, op.getLoc(), op.getType().with(sizes), op.getInput());
    op.getInputMutable().set(ReduceOp::create(builder, op.getLoc(), op.getType().with(partialSizes),
                                              op.getCombiner(), cut, firstAxes));
    op.setAxes(partsAxis);
    return;
  }
}

std::unique_ptr<mlir::Pass> core::createSplitReductionsPass(const Limits &limits) {
  return makePass("rushlight-split-reductions",
                  "Make two steps of long reductions with few results", [=](mlir::ModuleOp module) {
                    module.walk([&](ReduceOp op) { split(op, limits.splitReductions); });
                  });
}
