#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// Adds forward convolutions that together give the result of a transposed one, and returns that
/// result. Gives null where the sizes or the padding do not allow it.
mlir::Value splitIntoPhases(core::ConvolutionOp op);

} // namespace rushlight::codegen
