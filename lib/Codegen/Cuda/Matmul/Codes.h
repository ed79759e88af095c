/// Expanding quantised weights in few instructions, which sets the speed of decoding.
#pragma once

#include "Cuda/CudaEmitter.h"

namespace rushlight::codegen::ptx {

/// Gives `point` the floats that the body makes of small integers, and what it dequantises them to.
void expandCodes(CudaEmitter &emitter, mlir::Block &body, Point &point);

} // namespace rushlight::codegen::ptx
