#pragma once

#include "Cpu/KernelEmitter.h"

namespace rushlight::codegen {

Workload emitFourierKernel(KernelEmitter &emitter);

} // namespace rushlight::codegen
