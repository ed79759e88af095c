#pragma once

#include "Cpu/KernelEmitter.h"

namespace rushlight::codegen {

Workload emitConvolutionKernel(KernelEmitter &emitter);

} // namespace rushlight::codegen
