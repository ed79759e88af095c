#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace rushlight::codegen {

/// Takes the modules of emitted kernels to the LLVM dialect, in parallel. `prepare` may be null. It
/// replaces the `math` ops that the device lacks, and must not throw.
std::unique_ptr<mlir::Pass> createLowerToLLVMPass(void (*prepare)(mlir::ModuleOp));

} // namespace rushlight::codegen
