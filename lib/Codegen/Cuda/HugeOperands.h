#pragma once

#include "Common/CodeBuilder.h"

namespace rushlight::codegen::ptx {

/// Spells out what Common/Elementary leaves to a C library, which a GPU lacks: the sine, cosine and
/// tangent of a huge angle, and a remainder whose quotient is huge.
void expandHugeOperands(CodeBuilder &builder, mlir::Operation *root);

} // namespace rushlight::codegen::ptx
