/// The alternative to the micro-kernel for a few rows, when the right operand is contiguous along
/// the depth, as a weight of `linear` and the keys of attention are. Transposing it into panels
/// would take longer than reading it.
#pragma once

#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

bool prefersDotProducts(KernelEmitter &emitter, mlir::Block &right, SymInt rows,
                        SymInt depthVariable, SymInt columnVariable, int64_t width);

/// result[rows, columns] = left[rows, depth] * right, plus the old result if `accumulates`.
void emitDotProducts(KernelEmitter &emitter, const Matrix &left, int64_t rows, mlir::Block &right,
                     const Point &point, const Span &depth, const Span &columns,
                     const Matrix &result, SymBool accumulates, int64_t width);

} // namespace rushlight::codegen
