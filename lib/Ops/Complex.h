/// Elementwise functions of complex numbers. Their branch cuts are those of C, on which the sign of
/// a zero chooses the side.
#pragma once

#include "rushlight/Ops/Tensor.h"

namespace rushlight::ops {

/// What `map` does for real operands, in the complex `dtype`. Nothing if `kind` has no meaning.
std::optional<Tensor> applyToComplex(DType dtype, MapKind kind,
                                     const std::vector<Tensor> &operands);

Tensor complexInverseSinh(const Tensor &z);
Tensor complexInverseCosh(const Tensor &z);
Tensor complexInverseTanh(const Tensor &z);

/// A real tensor is its own conjugate.
Tensor conjugate(const Tensor &z);
/// The square of the magnitude, which is real.
Tensor squareMagnitude(const Tensor &z);
/// The product with a real factor, which is not promoted, so that 0 never meets an infinity.
Tensor scaleParts(const Tensor &z, const Tensor &factor);
/// `z / abs(z)`, or `atZero`.
Tensor getPhase(const Tensor &z, double atZero);

} // namespace rushlight::ops
