/// The templates for kernels of the form `loop`. The tuned ones are in their order of preference.
#pragma once

#include "Cuda/CudaEmitter.h"

namespace rushlight::codegen::ptx {

bool emitScanKernel(CudaEmitter &emitter);
bool emitScatterKernel(CudaEmitter &emitter);
/// Takes all that have inner axes.
bool emitReductionKernel(CudaEmitter &emitter);
bool emitTransposeKernel(CudaEmitter &emitter);
bool emitElementwiseKernel(CudaEmitter &emitter);

/// A thread for each point of the parallel axes, which goes through the inner ones in order.
void emitPlainLoop(CudaEmitter &emitter);

} // namespace rushlight::codegen::ptx
