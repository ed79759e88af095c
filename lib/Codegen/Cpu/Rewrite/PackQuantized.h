#pragma once

#include "rushlight/Codegen/Cpu/Target.h"
#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// If the right operand is computed from smaller weights, such as codes and their scales, lays each
/// of those out in panels. The matmul goes on computing the operand, now from contiguous memory.
void packQuantized(core::MatmulOp matmul, const llvm::DenseSet<mlir::Value> &keepable,
                   const Target &target);

} // namespace rushlight::codegen
