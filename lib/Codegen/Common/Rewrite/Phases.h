#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// Adds forward convolutions that together give the result of a transposed one, and returns that
/// result. Gives null where the sizes or the padding do not allow it. With `sharesPadding`,
/// they read one padded copy of their input, and have no padding of their own.
mlir::Value splitIntoPhases(core::ConvolutionOp op, bool sharesPadding);

} // namespace rushlight::codegen
