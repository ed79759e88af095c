/// Integers of a few bits, of which a byte holds several, the first in its low bits.
#pragma once

#include "rushlight/Ops/Tensor.h"

namespace rushlight::ops {

/// The first `count` integers of each row of a u8 tensor, as u8. `bits` is 2, 4 or 8. Every step is
/// elementwise on views of the bytes, so a weight stays packed in memory.
Tensor unpackRows(const Tensor &bytes, int64_t bits, SymInt count);

/// A tensor of `sizes` that is packed as a whole, as i8 or u8.
Tensor unpackBits(const Tensor &bytes, int64_t bits, bool isSigned, const Shape &sizes);

} // namespace rushlight::ops
