#pragma once

#include "Common/Multiples.h"
#include "KernelEmitter.h"

namespace rushlight::codegen {

constexpr int64_t cacheLineBytes = 64;

/// The stretch [first, first + count) of one axis of a kernel. `first` should plainly be a multiple
/// of the vector width, so that accesses through reshapes can be seen to be contiguous.
struct Span {
  SymInt variable, first, count;
  /// What `count` is known to be a multiple of.
  int64_t multiple = 1;
};

/// Rows of elements in memory. Each has room for a whole number of vectors.
struct Matrix {
  mlir::Value pointer;
  DType dtype;
  SymInt rowStride;
};

/// The part of `matrix` that starts at an element.
Matrix getSubmatrix(KernelEmitter &emitter, Matrix matrix, SymInt row, SymInt column = 0);

/// Whether more of `body` is contiguous as `row` varies than as `column` does.
bool isReadDownColumns(KernelEmitter &emitter, mlir::Block &body, SymInt row, SymInt column,
                       int64_t width);

/// Writes what `body` yields over a rectangle at `point` to `destination`, in vectors of `width`.
/// A body that is contiguous down the columns is read that way, and transposed in registers.
void emitMatrixCopy(KernelEmitter &emitter, mlir::Block &body, const Point &point, Span rows,
                    Span columns, const Matrix &destination, int64_t width);

/// The same for any value that `read` gives. With `transposes`, it is read down the columns.
void emitMatrixCopy(KernelEmitter &emitter, llvm::function_ref<mlir::Value(Point &)> read,
                    bool transposes, const Point &point, Span rows, Span columns,
                    const Matrix &destination, int64_t width);

/// Runs `body` on a stretch of one row of a matmul's result, which starts at `products`.
void emitProductRow(KernelEmitter &emitter, mlir::Block &body, const Point &row,
                    const Span &columns, const Matrix &products, int64_t width);

/// The count of a span, in a form that spares `CodeBuilder::vectorLoop` a tail that it cannot have.
SymInt getVectorCount(const Span &span, int64_t width);
void forEachVector(KernelEmitter &emitter, const Span &span, int64_t width,
                   llvm::function_ref<void(SymInt, Lanes)> body);

/// Block `number` of an axis that is cut into blocks of `size`, of which the last may be short.
Span getBlock(KernelEmitter &emitter, SymInt variable, SymInt extent, SymInt number, SymInt size);

} // namespace rushlight::codegen
