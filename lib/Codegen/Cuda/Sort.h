#pragma once

#include "Cuda/CudaEmitter.h"

namespace rushlight::codegen::ptx {

/// A stable sort of rows of integers, of which the least `wanted` in each row are taken.
struct SortProblem {
  SymInt rows, length, wanted;
  DType keyType;
  /// Is called once for each key.
  llvm::function_ref<mlir::Value(SymInt row, SymInt index)> getKey;
  llvm::function_ref<void(SymInt row, SymInt rank, mlir::Value key, SymInt index)> take;
};

void addSortSteps(CudaEmitter &emitter, const SortProblem &problem);

void emitSortKernel(CudaEmitter &emitter);

} // namespace rushlight::codegen::ptx
