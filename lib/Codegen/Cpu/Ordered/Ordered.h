/// Templates for the loop kernels whose inner axes run in order. Each gives nothing, and emits
/// nothing, if the kernel is not of its kind or the template for all loops serves it as well.
#pragma once

#include "Cpu/KernelEmitter.h"

namespace rushlight::codegen {

std::optional<Workload> emitScanKernel(KernelEmitter &emitter);
std::optional<Workload> emitScatterKernel(KernelEmitter &emitter);

} // namespace rushlight::codegen
