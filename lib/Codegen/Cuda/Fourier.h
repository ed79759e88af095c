#pragma once

#include "Cuda/CudaEmitter.h"

namespace rushlight::codegen::ptx {

void emitFourierKernel(CudaEmitter &emitter);

} // namespace rushlight::codegen::ptx
