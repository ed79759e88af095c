/// Complex arithmetic, and Fourier transforms that are short enough to stay in registers.
#pragma once

#include "Common/Elementary/Term.h"

namespace rushlight::codegen {

/// A complex number or a vector of them, as its two parts.
struct Phasor {
  /// A transform between two of these is the inverse one.
  Phasor swapParts() const { return {imag, real}; }

  Term real, imag;
};
using Phasors = llvm::SmallVector<Phasor, 8>;

Phasor operator*(const Phasor &lhs, const Phasor &rhs);

/// The transform of `points`, whose number is 2, 4, 8 or odd.
Phasors emitButterfly(const Phasors &points);

} // namespace rushlight::codegen
