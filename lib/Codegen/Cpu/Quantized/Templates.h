/// The templates for kernels that have a `CodeLayout`.
#pragma once

#include "Common/Rewrite/CodeLayout.h"
#include "Cpu/KernelEmitter.h"

namespace rushlight::codegen {

Workload emitCodePackKernel(KernelEmitter &emitter, const CodeLayout &layout);
Workload emitByteMatmulKernel(KernelEmitter &emitter, const CodeLayout &layout);

} // namespace rushlight::codegen
