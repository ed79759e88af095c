/// The ways to run a matmul. Each adds its steps.
#pragma once

#include "MatmulSchedule.h"
#include "Results.h"

namespace rushlight::codegen::ptx {

/// `grid` lacks its blocks and threads.
void addMatmulStep(CudaEmitter &emitter, const MatmulProblem &problem, const StreamSchedule &own,
                   SymInt parts, const ResultWriter &writer, Grid grid);
void addMatmulStep(CudaEmitter &emitter, const MatmulProblem &problem, const TileSchedule &own,
                   SymInt parts, const ResultWriter &writer, Grid grid);

/// Returns the sizes for which cuBLAS takes the matmul if it is found, which may be none.
SymBool addCublasSteps(CudaEmitter &emitter, const MatmulProblem &problem);

} // namespace rushlight::codegen::ptx
