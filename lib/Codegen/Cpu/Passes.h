/// The steps of the CPU's back end. See rushlight/Codegen/Backend.h for what each must do.
#pragma once

#include "rushlight/Codegen/Cpu/Target.h"
#include "rushlight/Core/Limits.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace rushlight::codegen {

/// On the module of a kernel that would take longer to optimise than that could save.
constexpr llvm::StringLiteral skipsOptimizationAttrName = "core.skips_optimization";
/// On the module of a kernel that uses the target's matrix unit.
constexpr llvm::StringLiteral matrixUnitAttrName = "core.matrix_unit";

/// Turns convolutions into matmuls and loops, but for those that have a template of their own.
std::unique_ptr<mlir::Pass> createLowerConvolutionsPass(const core::Limits &limits,
                                                        const Target &target);

/// Lays constant right operands of matmuls out in the panels that the target's tiles read.
std::unique_ptr<mlir::Pass> createPackWeightsPass(const Target &target);

/// Makes two launches of attention for a few queries and heads: one for the parts of its keys, and
/// one that merges them.
std::unique_ptr<mlir::Pass> createSplitKeysPass(const Target &target);

/// Each kernel becomes a function of `vector` and `scf` ops, as Runtime/Cpu/Kernel.h declares it.
std::unique_ptr<mlir::Pass> createEmitLoopsPass(const Target &target, bool optimize = true);

std::unique_ptr<mlir::Pass> createLowerToLLVMPass();

/// Compiles the lowered kernels, in parallel, to a shared library.
std::string generateMachineCode(mlir::ModuleOp program, const Target &target);

/// The lowered kernels as one module of LLVM IR, or its assembly.
std::string listMachineCode(mlir::ModuleOp program, const Target &target, bool asAssembly);

} // namespace rushlight::codegen
