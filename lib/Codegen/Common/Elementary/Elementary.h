/// Vector forms of the elementary functions, within a few units in the last place.
#pragma once

#include "Common/CodeBuilder.h"
#include "rushlight/Support/Primitives.h"

namespace rushlight::codegen {

/// Null if `kind` has no form here, and is an instruction or is left to the C library. Only
/// functions of two operands read `y`.
mlir::Value emitElementary(CodeBuilder &builder, MapKind kind, mlir::Value x, mlir::Value y);

} // namespace rushlight::codegen
