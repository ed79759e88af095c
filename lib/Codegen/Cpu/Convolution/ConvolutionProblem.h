/// What a kernel of the form `convolution` has to compute, as its templates see it.
#pragma once

#include "Cpu/KernelEmitter.h"

namespace rushlight::codegen {

/// One tensor of a convolution, with its channels last. The body of an operand yields its elements,
/// and that of the result is the epilogue.
struct ConvolutionTensor {
  mlir::Block *body = nullptr;
  Shape variables, sizes;

  /// The point at `indices`, which may depend on the number of a lane.
  Point at(llvm::ArrayRef<SymInt> indices, const Lanes &lanes = {}) const;
  /// The point at a vector of channels. `pixel` has the indices of the other axes.
  Point at(Shape pixel, SymInt firstChannel, const Lanes &lanes) const;
};

/// How the windows slide along one spatial axis.
struct ConvolutionAxis {
  int64_t taps, stride, dilation, before, after;
  /// The sizes of the image, without its padding, and of the output.
  SymInt pixels, windows;

  /// The pixel under a tap of a window. One of the padding is negative, or `pixels` or more.
  SymInt getPixel(SymInt window, SymInt tap) const {
    return window * stride + tap * dilation - before;
  }
};

struct ConvolutionProblem {
  ConvolutionKind kind;
  /// That of the result, before the epilogue.
  DType sumType;
  SymInt batch;
  /// For each group, `channels` of the image become `filters` of the output.
  int64_t groups, channels, filters;
  llvm::SmallVector<ConvolutionAxis, 3> axes;
  ConvolutionTensor image, weight, output;
  /// The weight as the template reads it, if the convolution is a forward one.
  mlir::Value packed;
  DType packedType;
  Shape packedSizes;

  int64_t countTaps() const;
  const ConvolutionTensor &getResult() const {
    return kind == ConvolutionKind::Forward ? output : weight;
  }
};

ConvolutionProblem describeConvolution(KernelEmitter &emitter);

/// Runs the epilogue at `point` on `sums`, which are of the dtype `from`.
void emitEpilogue(KernelEmitter &emitter, const ConvolutionProblem &problem, Point point,
                  mlir::Value sums, DType from);

/// The coordinates of place `number` in a grid of `counts`, in row-major order.
Shape getCoordinates(CodeBuilder &builder, SymInt number, llvm::ArrayRef<SymInt> counts);

/// What `update` gives if `condition` holds, and `values` otherwise.
Values updateIf(CodeBuilder &builder, SymBool condition, const Values &values,
                llvm::function_ref<Values()> update);

} // namespace rushlight::codegen
