#pragma once

#include "rushlight/Codegen/Cpu/Target.h"

#include "mlir/IR/Block.h"

namespace rushlight::codegen {

/// Lays out in panels the codes, scales and offsets behind the quantised operands of matmuls, each
/// in no more bits than it needs. A matmul that is to multiply bytes gets a `CodeLayout`.
void packQuantized(mlir::Block &body, const Target &target);

} // namespace rushlight::codegen
