#pragma once

#include "rushlight/Codegen/Backend.h"

namespace rushlight::codegen {

/// `cpu` is `host`, or one of LLVM's x86-64 or AArch64 names. Throws Error for any other.
std::unique_ptr<Backend> createCpuBackend(const std::string &cpu);

/// The schedules of the matmul and attention kernels of a program whose kernels are emitted.
std::string printSchedules(mlir::ModuleOp program);

/// What translating to LLVM IR needs.
void registerTranslations(mlir::DialectRegistry &registry);

} // namespace rushlight::codegen
