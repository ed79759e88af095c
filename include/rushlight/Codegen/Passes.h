/// The passes and translations that know the target.
#pragma once

#include "rushlight/Codegen/Cpu/Target.h"
#include "rushlight/Runtime/Plan.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace rushlight::codegen {

constexpr llvm::StringLiteral targetAttrName = "core.target";
/// On the module of a kernel that would take longer to optimise than that could save.
constexpr llvm::StringLiteral hastyAttrName = "core.hasty";
/// On the module of a kernel that uses the target's matrix unit.
constexpr llvm::StringLiteral matrixUnitAttrName = "core.matrix_unit";

/// Lays constant right operands of matmuls out in the panels that the target's micro-kernel reads.
/// It must be followed by the hoisting of weights, which moves the packing to load time.
std::unique_ptr<mlir::Pass> createPackWeightsPass(const Target &target);

/// In:  Kernels.
/// Out: For each, a module with a function of `vector` and `scf` ops (see Runtime/Cpu/Kernel.h),
/// whose
///      attributes give its work items, cycles and scratch memory in terms of its integers.
///      The program notes the target's name, for the steps that follow.
std::unique_ptr<mlir::Pass> createEmitLoopsPass(const Target &target, bool optimize = true);

/// The schedules of the matmul and attention kernels, once their loops are emitted.
std::string printSchedules(mlir::ModuleOp program);

/// Lowers the modules of the kernels to the LLVM dialect.
std::unique_ptr<mlir::Pass> createLowerToLLVMPass();

/// The bytecode for the functions of a module whose memory is planned and whose loops are emitted.
Plan buildPlan(mlir::ModuleOp module);

/// Compiles the lowered kernels, in parallel, to a shared library.
std::string generateMachineCode(mlir::ModuleOp module);

/// The lowered kernels as one module of LLVM IR, and its assembly.
std::string generateLLVMIR(mlir::ModuleOp module);
std::string generateAssembly(mlir::ModuleOp module);

/// What translating to LLVM IR needs.
void registerTranslations(mlir::DialectRegistry &registry);

} // namespace rushlight::codegen
