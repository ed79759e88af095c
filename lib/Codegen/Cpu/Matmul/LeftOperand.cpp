#include "LeftOperand.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;

/// A panel that is copied on each call should serve more rows than the cache holds of long windows.
static constexpr int64_t maxWindowRows = 192, shortDepth = 256;

LeftOperand::LeftOperand(KernelEmitter &emitter, int64_t lanes, int64_t tileRows,
                         bool isReadByTiles)
    : emitter(emitter), body(emitter.getBody(0)), lanes(lanes), tileRows(tileRows),
      isReadByTiles(isReadByTiles), copiedRows(tileRows) {
  core::KernelOp kernel = emitter.kernel;
  SymInt row = kernel.getParallelVariables().end()[-2], rows = kernel.getParallel().end()[-2];
  SymInt step = kernel.getInnerVariables()[0], depth = kernel.getInner()[0];
  if (std::optional<RowLayout> layout = findRowLayout(body, row, step, depth)) {
    bool copiesSlowly = layout->runs > 1 && floorMod(layout->runLength, lanes) != 0;
    if ((layout->rowStride && layout->runs == 1) ||
        (isReadByTiles && (kernel.getPanelWidth() > 0 || copiesSlowly ||
                           (rows <= maxWindowRows || depth <= shortDepth).isTrue())))
      inPlace = layout;
  }
  if (!inPlace && isReadDownColumns(emitter, body, row, step, lanes))
    copiedRows = std::lcm(tileRows, lanes);
}

void LeftOperand::reserveCopy(int64_t blockRows, int64_t blockDepth) {
  DType dtype = emitter.getYieldedType(0);
  // An odd number of vectors keeps the rows of a tile in different cache sets.
  int64_t stride = (blockDepth / lanes | 1) * lanes;
  if (!inPlace)
    copy = {emitter.reserveScratch(blockRows * stride * getByteSize(dtype)), dtype, stride};
}

Matrix LeftOperand::getBlock(const Point &point, const Span &rows, const Span &depth) {
  if (!inPlace) {
    if (!isReadByTiles)
      emitMatrixCopy(emitter, body, point, rows, depth, copy, lanes);
    return copy;
  }
  DType dtype = emitter.getYieldedType(0);
  Point corner = point.with(rows.variable, inPlace->rowStride ? rows.first : 0)
                     .with(depth.variable, depth.first);
  return {emitter.getAddress(emitter.getPointer(inPlace->load.getPointer()), dtype,
                             emitter.place(inPlace->load.getPosition(), corner)),
          dtype, emitter.place(inPlace->rowStride.value_or(0), point)};
}

void LeftOperand::prepareTile(SymBool isFirstPanel, const Point &point, const Span &rows,
                              SymInt row, const Span &depth, PrefetchList *wanted) {
  SymInt group = emitter.let(floorDiv(row, copiedRows)), inGroup = row - group * copiedRows;
  auto getGroup = [&](SymInt number) -> Span {
    SymInt count = min(rows.count - number * copiedRows, copiedRows);
    return {rows.variable, rows.first + number * copiedRows, emitter.let(max(count, 0), copiedRows),
            std::gcd(rows.multiple, copiedRows)};
  };
  if (copiedRows == tileRows)
    inGroup = 0;
  if (!inPlace)
    emitter.when(isFirstPanel && eq(inGroup, 0), [&] {
      emitMatrixCopy(emitter, body, point, getGroup(group), depth, getSubmatrix(emitter, copy, row),
                     lanes);
    });
  // Overlapping windows find most of their lines in the cache.
  if (wanted && llvm::hasSingleElement(body.getOps<core::LoadOp>()) &&
      (!inPlace || inPlace->runs == 1))
    wanted->add(isFirstPanel, body, point, getGroup(group + 1), depth,
                emitter.let(floorDiv(inGroup, tileRows)), copiedRows / tileRows);
}

void LeftOperand::describeWindows(MicroKernel::Tile &tile, const Point &point, const Span &rows) {
  if (!inPlace)
    return;
  SymInt last = emitter.kernel.getParallel().end()[-2] - 1;
  for (int64_t row = 0; row < tileRows && !inPlace->rowStride; ++row) {
    SymInt number = emitter.let(min(rows.first + row, last), last);
    tile.rowStarts.push_back(emitter.place(inPlace->rowStart, point.with(rows.variable, number)));
  }
  // A block of the depth is either one run or all.
  if (inPlace->runs > 1 && tile.depth.count != inPlace->runLength) {
    tile.runs = inPlace->runs;
    tile.runStride = inPlace->runStride;
    tile.depth.count = inPlace->runLength;
    tile.depth.multiple = getKnownDivisor(inPlace->runLength);
  }
}
