/// What the spellings of attention share.
#pragma once

#include "rushlight/Ops/Tensor.h"

namespace rushlight::ops {

/// Repeats each head of the keys or values for the query heads that share it.
Tensor repeatHeads(const Tensor &tensor, SymInt heads);
/// One over the square root of a head's size.
Operand getDefaultScale(const Tensor &query);

} // namespace rushlight::ops
