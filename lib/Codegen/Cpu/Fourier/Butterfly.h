/// Fourier transforms that are short enough to stay in registers.
#pragma once

#include "Common/Elementary/Phasor.h"

namespace rushlight::codegen {

using Phasors = llvm::SmallVector<Phasor, 8>;

/// The transform of `points`, whose number is 2, 4, 8 or odd.
Phasors emitButterfly(const Phasors &points);

} // namespace rushlight::codegen
