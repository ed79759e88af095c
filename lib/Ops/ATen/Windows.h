/// Sliding windows over the spatial axes of a tensor of sizes [batch, channels, spatial...], for
/// convolution and pooling.
#pragma once

#include "rushlight/Ops/Define.h"

namespace rushlight::ops {

/// How a window slides along one axis.
struct Window {
  /// Checks the operands, and counts the windows that fit in `length` once it is padded.
  static Window fit(SymInt length, SymInt size, SymInt step, SymInt dilation, SymInt before,
                    SymInt after);
  /// How far one window reaches.
  SymInt getSpan() const { return dilation * (size - 1) + 1; }

  SymInt size, step, dilation, before, after, count;
};
using Windows = std::vector<Window>;

/// One field of each window.
Shape collect(const Windows &windows, SymInt Window::*field);
/// One value stands for the same in each of the `dims` spatial axes.
Shape expandToAxes(const Shape &values, int64_t dims, std::string_view name);

/// Gives a tensor that has only channels and `dims` spatial axes a batch of one.
Tensor addBatch(const Tensor &tensor, int64_t dims);
/// Drops the batch axis if `addBatch` had to give `original` one.
Tensor restoreBatch(const Tensor &result, const Tensor &original, int64_t dims);

/// A convolution whose padding may differ between the ends of an axis. With an `outputPadding` it
/// is transposed.
Tensor convolvePadded(const Tensor &input, const Tensor &weight, const OptionalTensor &bias,
                      const Shape &stride, const Shape &before, const Shape &after,
                      const Shape &dilation, const std::optional<Shape> &outputPadding,
                      SymInt groups);

/// A view of sizes [batch, channels, counts..., window sizes...]. Any padded copy under it has the
/// channels last in memory if `channelsLast`.
Tensor getWindows(const Tensor &input, const Windows &windows, const Operand &fill,
                  bool channelsLast);
/// Reduces the last `dims` axes of what `getWindows` gives.
Tensor reduceWindows(Combiner combiner, const Tensor &windows, int64_t dims, bool channelsLast);
/// The transpose of `getWindows`: adds up the values that fall on each element of a tensor with the
/// `spatial` sizes. `channelsLast` says how the values are stored.
Tensor addWindows(const Tensor &values, const Windows &windows, const Shape &spatial,
                  bool channelsLast);

} // namespace rushlight::ops
