#pragma once

#include "rushlight/Codegen/Cpu/Target.h"
#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// Whether Winograd's method is the faster for this convolution, given a constant weight.
bool suitsWinograd(core::ConvolutionOp op);

/// Replaces such a convolution, and returns the matmul that now does its multiplications. Each in a
/// module needs a `number` of its own.
core::MatmulOp rewriteAsWinograd(core::ConvolutionOp op, size_t number, const Target &target);

} // namespace rushlight::codegen
