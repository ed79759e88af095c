/// The alternative to tiles for a few rows, when the right operand is contiguous along the depth,
/// as a weight of `linear` and the keys of attention are. Transposing it into panels would take
/// longer than reading it.
#pragma once

#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

/// With more rows than this, transposing pays.
constexpr int64_t maxDotProductRows = 8;

/// Whether `right` is better read in vectors along the depth than along the columns.
bool suitsDotProducts(KernelEmitter &emitter, mlir::Block &right, SymInt depthVariable,
                      SymInt columnVariable, int64_t width);

/// Further work to do in pieces, between the tiles. It gets the offset and the count of their
/// columns.
using Interleaved = llvm::function_ref<void(SymInt, int64_t)>;

/// result[rows, columns] = left[rows, depth] * right, plus the old result if `accumulates`. The
/// range of `rows` must not exceed `maxDotProductRows`.
void emitDotProducts(KernelEmitter &emitter, const Matrix &left, SymInt rows, mlir::Block &right,
                     const Point &point, const Span &depth, const Span &columns,
                     const Matrix &result, SymBool accumulates, int64_t width,
                     Interleaved interleaved = {});

} // namespace rushlight::codegen
