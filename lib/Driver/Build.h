#pragma once

#include "rushlight/Codegen/Backend.h"
#include "rushlight/Driver/Compile.h"

#include "mlir/IR/BuiltinOps.h"

namespace rushlight {

/// Takes a source through the whole pipeline. Of the result, it sets what follows from that: the
/// code, the names of inputs, and the options with the functions and weight types that were used.
ProgramFile build(const Source &source, const CompileOptions &options,
                  const std::shared_ptr<const codegen::Backend> &backend);

/// Locates each op in a function at the `loc(...)` that the text gives it, if any.
void pointAtOrigins(mlir::ModuleOp module);

} // namespace rushlight
