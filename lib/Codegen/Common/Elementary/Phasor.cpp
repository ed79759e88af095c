#include "Phasor.h"

#include "Trigonometric.h"

using namespace rushlight;
using namespace rushlight::codegen;

Phasor codegen::operator*(const Phasor &lhs, const Phasor &rhs) {
  return {multiplyAdd(lhs.real, rhs.real, -(lhs.imag * rhs.imag)),
          multiplyAdd(lhs.real, rhs.imag, lhs.imag * rhs.real)};
}

Phasor codegen::getRootOfUnity(Term steps, Term period, DType dtype) {
  // A few bits beyond those of f32 round nearly every root correctly.
  auto [cosine, sine] = getDirection(steps, period, dtype == DType::F32 ? 28 : 53);
  return dtype == DType::F32 ? Phasor{toSingle(cosine), -toSingle(sine)} : Phasor{cosine, -sine};
}
