/// The addresses of loads and stores whose indices are data, for templates that fetch them ahead.
#pragma once

#include "MatrixCopy.h"

namespace rushlight::codegen {

/// Those of a load or a store. Any other op has none.
mlir::ValueRange getIndices(mlir::Operation *op);

/// The position of a load or a store at a scalar point.
SymInt locateAccess(KernelEmitter &emitter, mlir::Operation *access, Point &point);

void prefetchBytes(KernelEmitter &emitter, mlir::Value address, SymInt count, int level);

} // namespace rushlight::codegen
