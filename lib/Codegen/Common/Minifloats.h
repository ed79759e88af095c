/// Conversions between f32 and the bytes of 8-bit floats, on scalars and vectors alike.
#pragma once

#include "CodeBuilder.h"

namespace rushlight::codegen {

mlir::Value widenFloat8(CodeBuilder &builder, mlir::Value bits, DType from);
/// Rounds, and treats overflow and NaN, as PyTorch does.
mlir::Value roundToFloat8(CodeBuilder &builder, mlir::Value value, DType to);

} // namespace rushlight::codegen
