/// Convolutions in terms of other primitives. A back end uses this for those that it has no better
/// algorithm for.
#pragma once

#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/Builders.h"

namespace rushlight::core {

/// Which views are worth storing before they are read. None changes a result.
struct ConvolutionCopies {
  /// The image with its channels last. One that needs padding is always stored.
  bool image = false;
  /// The matrix whose rows are the windows of the image, known as im2col.
  bool patches = false;
  /// The weight of a depthwise convolution, with its channels last.
  bool depthwiseWeight = false;
};

/// A tensor as a `core.strided` of `source` would give it.
struct StridedView {
  mlir::Value source;
  SymInt offset;
  /// That of an axis of size 1 may be anything.
  Shape strides;

  /// Looks through the views of `value`, if they amount to one stride for each axis.
  static StridedView of(mlir::Value value);
};

/// Adds ops before a convolution that compute the same.
class ConvolutionExpander {
public:
  explicit ConvolutionExpander(ConvolutionOp op, ConvolutionCopies copies = {});

  /// A matmul that reads the windows where they lie, or a sum over each if it is depthwise.
  mlir::Value expand();

private:
  /// A size or a stride for each axis of a view of the image's windows.
  struct WindowAxes {
    Shape batchAndWindows, kernel;
    SymInt channel;
  };

  mlir::Value expandForward();
  mlir::Value expandTransposed();
  mlir::Value expandWeightGradient();
  mlir::Value expandDepthwiseForward();
  mlir::Value expandDepthwiseWeightGradient();

  mlir::Value getPaddedImage();
  WindowAxes getWindowStrides(const Shape &imageStrides);
  mlir::Value getWindows();
  mlir::Value getPatchMatrices();
  mlir::Value getWeightMatrices();
  mlir::Value getOutputMatrices();
  mlir::Value getDepthwiseWeight();
  mlir::Value addUpWindows(mlir::Value values);

  mlir::Value reshape(mlir::Value value, const Shape &to);
  mlir::Value spread(mlir::Value value, const Shape &own, const Shape &to);
  mlir::Value moveAxis(mlir::Value value, size_t from, size_t to);
  mlir::Value widen(mlir::Value value);
  mlir::Value makeZeros(TensorType type);
  mlir::Value multiplyMatrices(mlir::Value lhs, mlir::Value rhs);

  ConvolutionOp op;
  ConvolutionCopies copies;
  mlir::ImplicitLocOpBuilder builder;
  size_t rank;
  /// Of the image and the output.
  size_t channelAxis;
  WindowAxes sizes;
  /// For each group, so many channels of the image become so many of the output.
  SymInt channels, filters;
};

} // namespace rushlight::core
