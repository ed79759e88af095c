/// Right operands of matmuls that are computed, element by element, from smaller tensors.
///
/// Once one is recognised it is a `core.dequantize`. The steps behind that all have the operand's
/// sizes, [batch..., k, n], and views come only between them and what they read from memory.
#pragma once

#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/Builders.h"

namespace rushlight::core {

/// On a matmul that may round its left operand to int8, by blocks along the depth. The codes of its
/// right operand are whole numbers that fit in a byte once the least is subtracted.
constexpr llvm::StringLiteral mayRoundLeftAttrName = "core.may_round_left";

/// Fewer neighbours that share a value are codes that are packed, and not a block.
constexpr int64_t minBlockSize = 8;

/// Whether `op` only picks or repeats whole matrices. It may stand between a `core.dequantize` and
/// its matmul. Null is allowed.
bool isBatchView(mlir::Operation *op);

/// The entries of the table, if `op` is a *lookup*: a gather from up to 16 integers that the
/// program spells out. Otherwise none. Null is allowed.
llvm::SmallVector<int64_t> findLookupTable(mlir::Operation *op);
inline bool isLookup(mlir::Operation *op) { return !findLookupTable(op).empty(); }

/// Whether `op` is a map, a cast or a lookup that a recognised operand computes as it is read.
bool isExpansionStep(mlir::Operation *op);

/// The operands of a step that have its sizes, which are all but a lookup's table.
llvm::MutableArrayRef<mlir::OpOperand> getStepInputs(mlir::Operation *step);

/// Visits what the steps behind `value` read, which is `value` itself if it is no step.
void forEachSource(mlir::Value value, llvm::function_ref<void(mlir::Value)> visit);

/// For how many neighbours along the depth the elements of these matrices are the same. The depth
/// is static.
int64_t findSharedRun(mlir::Value matrices);

/// The same for neighbouring columns, whose number is static.
int64_t findSharedColumns(mlir::Value matrices);

/// Whether the elements may differ from one column to the next.
bool variesByColumn(mlir::Value matrices);

/// The range of a value that holds whole numbers, if it spans no more than a byte can.
std::optional<Range> findCodeRange(mlir::Value value);

/// The step that looks these codes up, if only casts that change none of them follow it.
GatherOp findLookup(mlir::Value codes);

/// Whether a zero point of each block or column has gone into these whole numbers. Stored with it,
/// they would need a further bit.
bool hasZeroPoints(mlir::Value codes);

/// Makes each reader compute the result of `op` for itself, and returns that.
mlir::Value markRecomputed(mlir::Operation *op);

/// Adds a step that casts, unless `value` has that dtype.
mlir::Value castInExpansion(mlir::ImplicitLocOpBuilder &builder, mlir::Value value, DType dtype);

/// The first element of each run along the depth.
mlir::Value sliceDepth(mlir::ImplicitLocOpBuilder &builder, mlir::Value matrices, int64_t run);

} // namespace rushlight::core
