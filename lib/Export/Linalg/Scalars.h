/// Primitives on single elements, in the `arith`, `math` and `complex` dialects.
#pragma once

#include "rushlight/Support/Primitives.h"

#include "mlir/IR/Builders.h"

namespace rushlight::exporter {

/// `dtype` is that of the last operand. Integers are never divided by 0 or shifted too far.
mlir::Value mapScalars(mlir::OpBuilder &builder, mlir::Location location, MapKind kind, DType dtype,
                       mlir::ValueRange operands);

/// `type` is the builtin type of `to`.
mlir::Value castScalar(mlir::OpBuilder &builder, mlir::Location location, mlir::Value value,
                       DType from, DType to, mlir::Type type);

} // namespace rushlight::exporter
