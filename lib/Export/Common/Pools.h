/// Finds paddings and pools in their primitives, for the dialects that have an op for each.
#pragma once

#include "PrimitiveBuilder.h"

namespace rushlight::exporter {

/// A tensor with one element all around it.
struct Padding {
  mlir::Value input;
  /// Of the input's rank, with sizes of 1.
  mlir::Value element;
  Shape before, after;
};
std::optional<Padding> findPadding(core::InsertOp op);

/// A reduction over each of the windows that slide along some axes of a tensor.
struct Pool {
  /// An axis that is not pooled has a window of size 1 for each element.
  struct Axis {
    /// Of the windows. It may be less than would fit.
    SymInt count = 1;
    int64_t size = 1, stride = 1, dilation = 1;
    /// The padding, which holds the identity of the reduction.
    SymInt before = 0, after = 0;

    /// From the start of the first window to the end of the last.
    SymInt getReach() const { return (count - 1) * stride + (size - 1) * dilation + 1; }
    /// Whether an axis of this length stays as it is.
    bool keeps(SymInt length) const {
      return size == 1 && count == length && before == 0 && (stride == 1 || length == 1);
    }
  };

  /// The sizes of the pooled tensor, which has the axes of the input.
  Shape getCounts() const;

  /// It may be half-precision where the reduction is f32.
  mlir::Value input;
  llvm::SmallVector<Axis> axes;
  /// The reduction's result is the pooled tensor, permuted in this order and then reshaped.
  llvm::SmallVector<int64_t> order;
  /// The view that the reduction reads, perhaps through permutes and a cast.
  core::StridedOp windows;
};
/// Nothing unless sizes, strides and dilations are constants.
std::optional<Pool> findPool(core::ReduceOp op);

} // namespace rushlight::exporter
