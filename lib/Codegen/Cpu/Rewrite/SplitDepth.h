#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// Makes a batch of matmuls, and a sum over it, of each matmul whose depth dwarfs its result, such
/// as the gradient of a convolution's weight. Each thread then reads only its part of the operands.
void splitDeepMatmuls(mlir::Block &body);

} // namespace rushlight::codegen
