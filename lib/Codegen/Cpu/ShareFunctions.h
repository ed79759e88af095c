#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace rushlight::codegen {

/// Keeps one of each set of equal functions that kernels call, such as the tiles of matmuls. It
/// becomes public, and the other kernels declare it.
void shareFunctions(llvm::ArrayRef<mlir::ModuleOp> kernels);

} // namespace rushlight::codegen
