#pragma once

#include "Term.h"

namespace rushlight::codegen {

/// A complex number or a vector of them, as its two parts.
struct Phasor {
  /// A transform between two of these is the inverse one.
  Phasor swapParts() const { return {imag, real}; }

  Term real, imag;
};

Phasor operator*(const Phasor &lhs, const Phasor &rhs);

/// exp(-2 pi i * steps / period), in parts of `dtype`. The operands are whole doubles.
Phasor getRootOfUnity(Term steps, Term period, DType dtype);

} // namespace rushlight::codegen
