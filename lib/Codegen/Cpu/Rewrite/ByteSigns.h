#pragma once

#include "rushlight/Codegen/Cpu/Target.h"
#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// Dot products of bytes take only some mixes of signed and unsigned. This moves the operands of
/// other matmuls by 128, and takes the excess off their sums.
void matchByteSigns(mlir::Block &body, const Target &target);

} // namespace rushlight::codegen
