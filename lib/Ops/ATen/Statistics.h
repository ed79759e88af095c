/// What the normalizations share.
#pragma once

#include "rushlight/Ops/Define.h"

namespace rushlight::ops {

/// The statistics of a widened tensor over some axes, which they keep.
struct Moments {
  Moments(const Tensor &x, const Axes &axes);

  Tensor mean, centered, variance;
};

/// The trailing axes that have the sizes `shape`.
Axes getNormalizedAxes(const Tensor &input, const Shape &shape);
/// What an RMS norm multiplies a widened tensor by. It keeps the axes.
Tensor getInverseRootMeanSquare(const Tensor &x, const Axes &axes,
                                const std::optional<Operand> &eps);

/// A parameter of `sizes` in the dtype of `x`, followed by `trailing` axes of size 1.
Tensor alignParameter(const Tensor &parameter, const Tensor &x, const Shape &sizes,
                      int64_t trailing = 0);
Tensor applyAffine(Tensor x, const OptionalTensor &weight, const OptionalTensor &bias,
                   const Shape &sizes, int64_t trailing = 0);

/// Statistics stay in f32 when a half-precision input has f32 parameters.
DType getStatisticsType(const Tensor &input, std::initializer_list<OptionalTensor> parameters);

/// The gradient of `x`, given that of `normalized = (x - mean) * rstd` with statistics over `axes`.
Tensor getInputGradient(const Tensor &grad, const Tensor &normalized, const Tensor &rstd,
                        const Axes &axes);

} // namespace rushlight::ops
