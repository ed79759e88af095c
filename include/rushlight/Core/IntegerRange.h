#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// Bounds on the elements of `value`, if its dtype and the ops behind it show that they are whole
/// numbers of at most 32 bits. They may be held as floats.
std::optional<Range> findIntegerRange(mlir::Value value);

/// The bits that tell all the numbers of a range apart.
int64_t countBits(Range range);

} // namespace rushlight::core
