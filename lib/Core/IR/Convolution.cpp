/// The parts of a `core.convolution`, whichever of them is its result.
#include "Products.h"
#include "rushlight/Core/CoreDialect.h"

using namespace rushlight;
using namespace rushlight::core;
using enum ConvolutionKind;

mlir::Value ConvolutionOp::getImage() { return getKind() == Transposed ? getResult() : getLhs(); }

mlir::Value ConvolutionOp::getWeight() {
  return getKind() == WeightGradient ? getResult() : getRhs();
}

mlir::Value ConvolutionOp::getOutput() {
  return getKind() == Forward ? getResult() : getKind() == Transposed ? getLhs() : getRhs();
}

Shape ConvolutionOp::getKernelSizes() {
  return getTensorType(getWeight()).getSizes().drop_front().drop_back();
}

SymInt ConvolutionOp::getDepth() {
  return product(getTensorType(getWeight()).getSizes().drop_front());
}

bool ConvolutionOp::isDepthwise() {
  llvm::ArrayRef<SymInt> sizes = getTensorType(getWeight()).getSizes();
  return sizes.front() == getGroups() && sizes.back() == 1;
}

mlir::LogicalResult ConvolutionOp::verify() {
  DType dtype = getType().getDType();
  int64_t rank = getType().getRank();
  TensorType lhs = getLhs().getType(), rhs = getRhs().getType();
  if (rank < 3 || lhs.getRank() != rank || rhs.getRank() != rank ||
      !canSumProducts(lhs.getDType(), rhs.getDType(), dtype))
    return emitOpError("expects operands of one rank from 3 up, and of one numeric compute type");
  for (llvm::ArrayRef<SymInt> values : {getStrides(), getDilations(), getBefore(), getAfter()})
    if (values.size() != rank - 2)
      return emitOpError("expects a stride, a dilation and paddings for each spatial axis");
  if (getChannelsFirst() && (!isDepthwise() || getKind() == Transposed))
    return emitOpError("expects the channels last, unless it is depthwise and not transposed");
  llvm::ArrayRef<SymInt> image = getTensorType(getImage()).getSizes(),
                         weight = getTensorType(getWeight()).getSizes(),
                         output = getTensorType(getOutput()).getSizes();
  size_t channelAxis = getChannelsFirst() ? 1 : rank - 1;
  if (image[0] != output[0] || image[channelAxis] != getGroups() * weight.back() ||
      output[channelAxis] != weight[0])
    return emitOpError("expects one batch, and the channels and filters of the weight");
  return mlir::success();
}
