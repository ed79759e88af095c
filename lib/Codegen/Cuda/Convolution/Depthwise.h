#pragma once

#include "Cuda/Matmul/MatmulProblem.h"

namespace rushlight::codegen::ptx {

/// Adds the steps for a batch of matmuls that each have one row or column, or very few, as the
/// groups of a depthwise convolution have. `order` joins the axes of the batch, the rows and the
/// columns, and neighbouring threads take neighbours along it.
void emitDepthwiseSteps(CudaEmitter &emitter, const MatmulProblem &problem,
                        const MatrixAxis &order);

} // namespace rushlight::codegen::ptx
