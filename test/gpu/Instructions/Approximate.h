#pragma once

#include "Instructions/Decoder.h"

namespace gpusim {

/// The handler of a statement with `.approx` or `.full`. Its results err by up to the bound that
/// the PTX manual gives, in a way that depends on the operands alone.
Handler getApproximation(Decoder &decoder, Type type, bool isFull, bool flushes);

} // namespace gpusim
