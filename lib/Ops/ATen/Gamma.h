/// Special functions of f64 tensors that others are made of.
#pragma once

#include "../Elementary.h"

namespace rushlight::ops {

/// The logarithm of the gamma function's magnitude.
Tensor logGamma(const Tensor &x);
/// `logGamma(1 + x)`, without rounding the sum. `x` is not negative.
Tensor logFactorial(const Tensor &x);
/// `erfc(x) * exp(x * x)`, where `x` is not negative.
Tensor scaledErfcOfPositive(const Tensor &x);

} // namespace rushlight::ops
