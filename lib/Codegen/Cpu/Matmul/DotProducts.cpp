#include "DotProducts.h"

#include "Common/Arithmetic.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

static constexpr int64_t maxDotRows = 4;

bool codegen::suitsDotProducts(KernelEmitter &emitter, mlir::Block &right, SymInt depthVariable,
                               SymInt columnVariable, int64_t width) {
  // Codes that lie along the columns outweigh any number of scales that do not.
  auto liesAlongColumns = [&](core::LoadOp load) {
    std::optional<SymInt> down = emitter.getStride(load.getPosition(), depthVariable, width);
    return isInteger(load.getType().getDType()) && down && (*down > 1).isTrue() &&
           emitter.getStride(load.getPosition(), columnVariable, width) == SymInt(1);
  };
  if (!depthVariable.isConstant() && !columnVariable.isConstant() &&
      !right.getOps<core::DequantizeOp>().empty() &&
      llvm::any_of(right.getOps<core::LoadOp>(), liesAlongColumns))
    return false;
  // A single column has no vectors along it, so there the depth wins a tie.
  return !depthVariable.isConstant() &&
         emitter.countScatteredAccesses(right, depthVariable, width) <
             emitter.countScatteredAccesses(right, columnVariable, width) +
                 columnVariable.isConstant();
}

/// Lane i of the result is the sum of vector i. Each round adds neighbouring lanes.
static Value sumEach(CodeBuilder &builder, DType dtype, Values vectors) {
  int64_t width = vectors.size();
  auto pick = [&](size_t pair, int64_t parity) {
    llvm::SmallVector<int64_t> picks;
    for (int64_t lane = 0; lane < width; ++lane)
      picks.push_back(2 * lane + parity);
    return builder.make<mlir::vector::ShuffleOp>(vectors[2 * pair], vectors[2 * pair + 1], picks);
  };
  for (size_t count = width / 2; count > 0; count /= 2)
    for (size_t pair = 0; pair < count; ++pair)
      vectors[pair] = emitCombine(builder, Combiner::Sum, dtype, pick(pair, 0), pick(pair, 1));
  return vectors[0];
}

void codegen::emitDotProducts(KernelEmitter &emitter, const Matrix &left, SymInt rows,
                              mlir::Block &right, const Point &point, const Span &depth,
                              const Span &columns, const Matrix &result, SymBool accumulates,
                              int64_t width, Interleaved interleaved) {
  // A tile has as many sums as a vector has lanes, so that they can be finished together.
  int64_t mostRows = rows.getRange().max;
  int64_t tileRows =
      std::min<int64_t>({int64_t(llvm::PowerOf2Ceil(mostRows)), maxDotRows, width / 2});
  int64_t tileColumns = width / tileRows;
  DType dtype = left.dtype;
  Value zero = emitter.splat(emitIdentity(emitter, Combiner::Sum, dtype), width);

  auto emitTile = [&](SymInt firstRow, int64_t rowCount, SymInt firstColumn) {
    // Past the edges, the last row and the last column are read again.
    Shape readRows, places;
    for (int64_t row = 0; row < rowCount; ++row)
      readRows.push_back(emitter.let(min(firstRow + row, rows - 1)));
    for (int64_t column = 0; column < tileColumns; ++column)
      places.push_back(columns.multiple % tileColumns == 0
                           ? firstColumn + column
                           : emitter.let(min(firstColumn + column, columns.count - 1)));
    auto addStep = [&](SymInt step, Lanes lanes, Values sums) {
      Values factors;
      for (SymInt row : readRows)
        factors.push_back(emitter.load(left.pointer, dtype,
                                       row * left.rowStride + step + lanes.getLane(), lanes));
      for (auto [column, place] : llvm::enumerate(places)) {
        Point at = point.with(columns.variable, columns.first + place)
                       .along(depth.variable, depth.first + step, lanes);
        Value other = emitter.splat(emitter.run(right, at), width);
        if (!lanes.isFull())
          other = emitter.select(emitter.getMask(lanes), other, zero);
        for (auto [row, factor] : llvm::enumerate(factors)) {
          Value &sum = sums[row * tileColumns + column];
          sum = emitMultiplyAdd(emitter, dtype, factor, other, sum);
        }
      }
      return sums;
    };
    Value totals = sumEach(
        emitter, dtype,
        emitter.vectorLoop(getVectorCount(depth, width), width, Values(width, zero), addStep));

    Lanes some{tileColumns};
    for (int64_t row = 0; row < rowCount; ++row) {
      SymInt position = (firstRow + row) * result.rowStride + firstColumn + some.getLane();
      Value own = emitter.make<mlir::vector::ShuffleOp>(
          totals, totals, llvm::to_vector(llvm::seq(row * tileColumns, (row + 1) * tileColumns)));
      auto write = [&](Value value) {
        emitter.store(value, result.pointer, dtype, position, some);
      };
      auto add = [&] {
        write(emitCombine(emitter, Combiner::Sum, dtype,
                          emitter.load(result.pointer, dtype, position, some), own));
      };
      emitter.when(firstRow + row < rows,
                   [&] { emitter.when(accumulates, add, [&] { write(own); }); });
    }
  };
  emitter.loop(ceilDiv(columns.count, tileColumns), [&](SymInt tile) {
    if (interleaved)
      interleaved(tile * tileColumns, tileColumns);
    if (!rows.isConstant())
      return emitter.loop(ceilDiv(rows, tileRows), [&](SymInt number) {
        emitTile(number * tileRows, std::min(tileRows, mostRows), tile * tileColumns);
      });
    for (int64_t firstRow = 0; firstRow < mostRows; firstRow += tileRows)
      emitTile(firstRow, std::min(tileRows, mostRows - firstRow), tile * tileColumns);
  });
}
