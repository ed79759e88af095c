#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/IR/Builders.h"

using namespace rushlight;
using namespace rushlight::core;

/// Fewer elements than this do not repay a second kernel.
static constexpr int64_t minElements = 1 << 18;
/// A loop kernel gives one thread this many neighbouring columns.
static constexpr int64_t columnsPerItem = 64;
static constexpr int64_t maxItems = 3, minParts = 4, maxParts = 64;

static bool isWorthSplitting(ReduceOp op) {
  TensorType input = op.getInput().getType();
  bool isAlongRows = llvm::is_contained(op.getAxes(), input.getRank() - 1);
  return (op.getType().getElementCount() <= maxItems * (isAlongRows ? 1 : columnsPerItem))
             .isTrue() &&
         (input.getElementCount() >= minElements).isTrue();
}

/// Cuts the first axis that divides evenly.
static void split(ReduceOp op) {
  if (!isWorthSplitting(op))
    return;
  Shape sizes = op.getInput().getType().getShape();
  llvm::ArrayRef<int64_t> axes = op.getAxes();
  for (auto [number, axis] : llvm::enumerate(axes)) {
    int64_t size = sizes[axis].getConstant().value_or(1), parts = std::min(size, maxParts);
    while (parts >= minParts && size % parts != 0)
      --parts;
    if (parts < minParts)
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

std::unique_ptr<mlir::Pass> core::createSplitReductionsPass() {
  return makePass("rushlight-split-reductions",
                  "Share long reductions with few results among threads",
                  [](mlir::ModuleOp module) { module.walk(split); });
}
