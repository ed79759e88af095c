/// What the rest of the back end calls in this folder.
#pragma once

#include "Cuda/CudaEmitter.h"
#include "rushlight/Core/Limits.h"

#include "mlir/Pass/Pass.h"

namespace rushlight::codegen::ptx {

/// Takes every convolution that `createLowerConvolutionsPass` leaves.
bool emitConvolutionKernel(CudaEmitter &emitter);

/// Gives convolutions their operands in the order that the templates read best, and spells out
/// those that the templates do not take.
std::unique_ptr<mlir::Pass> createLowerConvolutionsPass(const core::Limits &limits);

} // namespace rushlight::codegen::ptx
