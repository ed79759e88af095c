/// The steps of the GPU's back end. See rushlight/Codegen/Backend.h for what each must do.
#pragma once

#include "Cuda/Gpu.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace rushlight::codegen::ptx {

/// Each step of each kernel becomes an entry of `vector` and `scf` ops.
std::unique_ptr<mlir::Pass> createEmitKernelsPass(const Gpu &gpu, bool optimize);

/// Compiles the lowered kernels, in parallel, to one module of PTX.
std::string generatePtx(mlir::ModuleOp program, const Gpu &gpu);

/// The lowered kernels as one module of LLVM IR.
std::string listLLVM(mlir::ModuleOp program, const Gpu &gpu);

} // namespace rushlight::codegen::ptx
