/// What the rest of the back end calls in this folder.
#pragma once

#include "Cuda/CudaEmitter.h"

#include "mlir/Pass/Pass.h"

namespace rushlight::codegen::ptx {

/// Declines only tiny matrices, and sums of fewer than 32 bits.
bool emitMatmulKernel(CudaEmitter &emitter);
/// For the layouts that `createPackWeightsPass` asks for.
bool emitPackKernel(CudaEmitter &emitter);

/// Lays out constant weights as the matmuls read them best: quantised ones in panels, and bytes
/// with their depth contiguous. Floats stay as they are.
std::unique_ptr<mlir::Pass> createPackWeightsPass();

} // namespace rushlight::codegen::ptx
