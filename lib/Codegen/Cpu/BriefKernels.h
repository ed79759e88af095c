#pragma once

#include "rushlight/Support/SymInt.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringSet.h"

namespace rushlight::codegen {

/// The kernels that would take longer to optimise than that could save: those that run briefly at
/// load time, and those that together are a tiny share of any call. `cycles` has the estimate for a
/// launch of each kernel, in the launch's integers.
llvm::StringSet<> findBriefKernels(mlir::ModuleOp program, const llvm::StringMap<SymInt> &cycles);

} // namespace rushlight::codegen
