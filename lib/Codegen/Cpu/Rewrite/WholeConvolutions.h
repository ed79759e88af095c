#pragma once

#include "rushlight/Codegen/Cpu/Target.h"
#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// If one of the templates in Cpu/Convolution is the fastest way to `op`, adds a convolution with
/// the operands that the template wants, and returns what stands for the result. Otherwise null.
mlir::Value keepWhole(core::ConvolutionOp op, bool hasConstantWeight, const Target &target);

} // namespace rushlight::codegen
