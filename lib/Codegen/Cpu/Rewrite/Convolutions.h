#pragma once

#include "rushlight/Core/Convolution.h"

namespace rushlight::codegen {

/// The copies with which a CPU's loops and matmuls read a convolution's operands in whole vectors.
core::ConvolutionCopies chooseCopies(core::ConvolutionOp op);

} // namespace rushlight::codegen
