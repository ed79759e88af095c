#pragma once

#include "rushlight/Codegen/Target.h"
#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// If `matmul`, whose right operand is constant, is a 3x3 convolution that gains by it, computes it
/// by Winograd's F(2x2, 3x3) with 4/9 of the multiplications. Returns the new matmul, or null.
core::MatmulOp rewriteAsWinograd(core::MatmulOp matmul, const Target &target);

} // namespace rushlight::codegen
