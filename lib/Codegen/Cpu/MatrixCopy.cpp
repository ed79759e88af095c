#include "MatrixCopy.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;

Matrix codegen::getSubmatrix(KernelEmitter &emitter, Matrix matrix, SymInt row, SymInt column) {
  matrix.pointer =
      emitter.getAddress(matrix.pointer, matrix.dtype, row * matrix.rowStride + column);
  return matrix;
}

Span codegen::getBlock(KernelEmitter &emitter, SymInt variable, SymInt extent, SymInt number,
                       SymInt size) {
  int64_t multiple = getKnownDivisor(extent);
  if ((extent <= size).isTrue())
    return {variable, 0, extent, multiple};
  SymInt first = number * size;
  SymInt count = floorMod(extent, size) == 0
                     ? size
                     : emitter.let(min(extent - first, size), size.getRange().max);
  return {variable, first, count, std::gcd(multiple, getKnownDivisor(size))};
}

SymInt codegen::getVectorCount(const Span &span, int64_t width) {
  return span.multiple % width != 0 ? span.count : floorDiv(span.count, width) * width;
}

void codegen::forEachVector(KernelEmitter &emitter, const Span &span, int64_t width,
                            llvm::function_ref<void(SymInt, Lanes)> body) {
  emitter.vectorLoop(getVectorCount(span, width), width, body);
}

void codegen::emitProductRow(KernelEmitter &emitter, mlir::Block &body, const Point &row,
                             const Span &columns, const Matrix &products, int64_t width) {
  forEachVector(emitter, columns, width, [&](SymInt column, Lanes lanes) {
    Point at = columns.variable.isConstant()
                   ? row
                   : row.along(columns.variable, columns.first + column, lanes);
    for (core::ProductOp product : body.getOps<core::ProductOp>())
      at.values[product] =
          emitter.load(products.pointer, products.dtype, column + at.lanes.getLane(), {width});
    emitter.run(body, at);
  });
}

/// Transposes a square of vectors: each round interleaves the first half with the second.
static Values transpose(CodeBuilder &builder, Values vectors) {
  int64_t width = vectors.size();
  for (int64_t round = 1; round < width; round *= 2) {
    Values next;
    for (int64_t row = 0; row < width; ++row) {
      llvm::SmallVector<int64_t> picks;
      for (int64_t lane = 0; lane < width; ++lane)
        picks.push_back(row % 2 * width / 2 + lane / 2 + lane % 2 * width);
      next.push_back(builder.make<mlir::vector::ShuffleOp>(vectors[row / 2],
                                                           vectors[row / 2 + width / 2], picks));
    }
    vectors = next;
  }
  return vectors;
}

bool codegen::isReadDownColumns(KernelEmitter &emitter, mlir::Block &body, SymInt row,
                                SymInt column, int64_t width) {
  return !row.isConstant() && emitter.countScatteredAccesses(body, column, width) >
                                  emitter.countScatteredAccesses(body, row, width);
}

void codegen::emitMatrixCopy(KernelEmitter &emitter, mlir::Block &body, const Point &point,
                             Span rows, Span columns, const Matrix &destination, int64_t width) {
  bool transposes = isReadDownColumns(emitter, body, rows.variable, columns.variable, width);
  emitMatrixCopy(
      emitter, [&](Point &at) { return emitter.run(body, at); }, transposes, point, rows, columns,
      destination, width);
}

void codegen::emitMatrixCopy(KernelEmitter &emitter,
                             llvm::function_ref<mlir::Value(Point &)> compute, bool transposes,
                             const Point &point, Span rows, Span columns, const Matrix &destination,
                             int64_t width) {
  Lanes whole{width};
  auto read = [&](Point at) { return emitter.splat(compute(at), width); };
  auto write = [&](mlir::Value vector, SymInt row, SymInt column) {
    emitter.store(vector, destination.pointer, destination.dtype,
                  row * destination.rowStride + column + whole.getLane(), whole);
  };

  if (!transposes) {
    emitter.loop(rows.count, [&](SymInt row) {
      Point inRow = point.with(rows.variable, rows.first + row);
      forEachVector(emitter, columns, width, [&](SymInt column, Lanes lanes) {
        write(read(inRow.along(columns.variable, columns.first + column, lanes)), row, column);
      });
    });
    return;
  }

  bool hasColumnTail = columns.multiple % width != 0;
  emitter.loop(ceilDiv(columns.count, width), [&](SymInt square) {
    forEachVector(emitter, rows, width, [&](SymInt row, Lanes lanes) {
      Point down = point.along(rows.variable, rows.first + row, lanes);
      Values vectors;
      for (int64_t offset = 0; offset < width; ++offset) {
        SymInt column = square * width + offset;
        // Past the edge, the last column is read again.
        if (hasColumnTail)
          column = emitter.let(min(column, columns.count - 1));
        vectors.push_back(read(down.with(columns.variable, columns.first + column)));
      }
      for (auto [offset, vector] : llvm::enumerate(transpose(emitter, vectors)))
        emitter.when(SymInt(offset) < lanes.count,
                     [&] { write(vector, row + offset, square * width); });
    });
  });
}
