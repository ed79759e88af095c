#include "Statistics.h"

using namespace rushlight;
using namespace rushlight::ops;

Moments::Moments(const Tensor &x, const Axes &axes)
    : mean(ops::mean(x, axes, KeepDim)), centered(x - mean),
      variance(ops::mean(centered * centered, axes, KeepDim)) {}

Tensor ops::alignParameter(const Tensor &parameter, const Tensor &x, const Shape &sizes,
                           int64_t trailing) {
  requireFloat(parameter);
  Tensor matched = matchSizes(parameter, sizes, "each parameter").to(x.getDType());
  return reshape(matched, concat(sizes, Shape(trailing, 1)));
}

Tensor ops::applyAffine(Tensor x, const OptionalTensor &weight, const OptionalTensor &bias,
                        const Shape &sizes, int64_t trailing) {
  if (weight)
    x = x * alignParameter(*weight, x, sizes, trailing);
  return bias ? x + alignParameter(*bias, x, sizes, trailing) : x;
}

DType ops::getStatisticsType(const Tensor &input,
                             std::initializer_list<OptionalTensor> parameters) {
  for (const OptionalTensor &parameter : parameters)
    if (parameter)
      return promoteTypes(input.getDType(), parameter->getDType());
  return input.getDType();
}

Tensor ops::getInputGradient(const Tensor &grad, const Tensor &normalized, const Tensor &rstd,
                             const Axes &axes) {
  return rstd *
         (grad - mean(grad, axes, KeepDim) - normalized * mean(grad * normalized, axes, KeepDim));
}
