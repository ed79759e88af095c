#include "MemoryOrder.h"

#include "rushlight/Core/Analysis.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Value;

AxisList core::findMemoryOrder(Value value) {
  // A chain may run through a whole model, and its near end is what a kernel reads.
  constexpr int maxSteps = 32;
  auto isWhole = [](Value operand) {
    return getTensorType(skipViews(operand)).getElementCount() ==
           getTensorType(operand).getElementCount();
  };
  // Where each axis of the given value lies in the one that has been reached.
  AxisList places = llvm::to_vector(llvm::seq(getTensorType(value).getRank()));
  for (int step = 0; step < maxSteps; ++step) {
    mlir::Operation *op = value.getDefiningOp();
    if (!llvm::isa_and_present<PermuteOp, MapOp, CastOp>(op))
      break;
    if (auto permute = mlir::dyn_cast<PermuteOp>(op))
      for (int64_t &place : places)
        place = permute.getOrder()[place];
    auto whole = llvm::find_if(op->getOperands(), isWhole);
    if (whole == op->operand_end())
      break;
    value = *whole;
  }
  return mlir::invertPermutationVector(places);
}
