/// Vector forms of elementary functions in f32, within a few units in the last place. MLIR's own
/// serves for tanh, and the C library, one lane at a time, for all others.
#pragma once

#include "CodeBuilder.h"
#include "rushlight/Support/Primitives.h"

namespace rushlight::codegen {

/// Null if `kind` has no form here.
mlir::Value emitElementary(CodeBuilder &builder, MapKind kind, mlir::Value x);

} // namespace rushlight::codegen
