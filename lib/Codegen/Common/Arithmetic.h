/// The elementwise primitives, on scalars and vectors alike, with PyTorch's edge cases.
#pragma once

#include "CodeBuilder.h"
#include "rushlight/Support/Primitives.h"

namespace rushlight::codegen {

/// `dtype` is that of the last operand.
mlir::Value emitMap(CodeBuilder &builder, MapKind kind, DType dtype, Values operands);
mlir::Value emitCast(CodeBuilder &builder, mlir::Value value, DType from, DType to);

mlir::Value emitIdentity(CodeBuilder &builder, Combiner combiner, DType dtype);
mlir::Value emitCombine(CodeBuilder &builder, Combiner combiner, DType dtype, mlir::Value lhs,
                        mlir::Value rhs);
/// One step of a matmul, on vectors.
mlir::Value emitMultiplyAdd(CodeBuilder &builder, DType dtype, mlir::Value lhs, mlir::Value rhs,
                            mlir::Value sum);
/// Combines the lanes of a vector, whose width is a power of two, into a scalar.
mlir::Value emitCombineLanes(CodeBuilder &builder, Combiner combiner, DType dtype,
                             mlir::Value vector);

} // namespace rushlight::codegen
