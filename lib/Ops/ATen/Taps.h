/// Resampling of the last axes of a tensor, in which each result is made of a few elements that
/// sizes alone choose. Interpolation, adaptive pooling and padding differ only in their taps.
#pragma once

#include "rushlight/Ops/Define.h"

namespace rushlight::ops {

/// The elements that make each result along one axis, as tensors of sizes [results, taps].
struct Taps {
  /// Those beyond the axis stand for its nearest end.
  Tensor indices;
  /// Without weights there is one tap, which is copied.
  OptionalTensor weights;
  /// A tap that is not used adds nothing, even if its element is NaN.
  OptionalTensor isUsed;
};
using AxisTaps = std::vector<Taps>;

/// 0, 1, ... as a column, from which to compute taps.
Tensor getResultIndices(SymInt count);

/// The tapped elements, of sizes [leading..., results..., taps...].
Tensor gatherTaps(const Tensor &input, const AxisTaps &taps);
Tensor resample(const Tensor &input, const AxisTaps &taps);
/// The gradient of `resample` for an input of `sizes`.
Tensor resampleBackward(const Tensor &grad, const AxisTaps &taps, const Shape &sizes);

/// The weight of cubic convolution at `distance`, with the parameter `a`.
Tensor getCubicWeight(const Tensor &distance, double a);

} // namespace rushlight::ops
