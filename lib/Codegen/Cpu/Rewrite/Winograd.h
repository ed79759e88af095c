#pragma once

#include "rushlight/Codegen/Cpu/Target.h"
#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// If `matmul`, whose right operand is constant, is a 3x3 convolution that gains by it, computes it
/// by Winograd's F(2x2, 3x3) with 4/9 of the multiplications. Returns the new matmul, or null.
/// `number` names the symbol and the functions that it adds, so it must be new to the module.
core::MatmulOp rewriteAsWinograd(core::MatmulOp matmul, size_t number, const Target &target);

} // namespace rushlight::codegen
