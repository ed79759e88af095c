/// Copies of operands that stay narrower than their sums, for dot products and matrix units. Those
/// take whole steps of the depth, so zeros fill the last step.
#pragma once

#include "Common/Rewrite/PanelLayout.h"
#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

/// What `body` yields, before any widening of halves to f32 or of bytes to i32.
mlir::Value findNarrowOperand(mlir::Block &body);

/// Copies the narrow operand by rows, as the destination's type, in vectors of at most `mostLanes`.
/// The destination's rows have room for whole ones.
void copyNarrowRows(KernelEmitter &emitter, mlir::Block &body, const Point &point, const Span &rows,
                    const Span &depth, const Matrix &destination, int64_t stepDepth,
                    int64_t mostLanes);

/// Copies a panel of the narrow operand, in a layout that has groups.
void copyInGroups(KernelEmitter &emitter, mlir::Block &body, const Point &point, const Span &depth,
                  const Span &columns, mlir::Value destination, const PanelLayout &layout);

} // namespace rushlight::codegen
