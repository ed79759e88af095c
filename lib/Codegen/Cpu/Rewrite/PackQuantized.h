#pragma once

#include "rushlight/Codegen/Cpu/Target.h"
#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// Lays the codes, scales and offsets behind an operand out in panels, each in its stored dtype.
void packQuantized(core::DequantizeOp operand, const llvm::DenseSet<mlir::Value> &loadTimeValues,
                   const Target &target);

} // namespace rushlight::codegen
