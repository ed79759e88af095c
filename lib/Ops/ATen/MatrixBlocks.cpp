#include "MatrixBlocks.h"

#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

static constexpr int64_t minBlockSize = 16, maxBlockSize = 64;

/// Wider blocks make for better matmuls, and for more work in the panels.
static int64_t chooseBlockSize(SymInt count) {
  constexpr int64_t wantedBlocks = 16;
  int64_t size = minBlockSize;
  while (size < maxBlockSize && (count >= 2 * size * wantedBlocks).isTrue())
    size *= 2;
  return size;
}

bool ops::fitsOneBlock(SymInt count) { return (count <= minBlockSize).isTrue(); }

Tensors ops::runInBlocks(SymInt count, const Tensors &initial, const BlockStep &step,
                         Direction direction) {
  if (fitsOneBlock(count))
    return step({0, count}, initial);
  int64_t blockSize = chooseBlockSize(count);
  SymInt blocks = ceilDiv(count, blockSize);
  bool areAllFull = floorMod(count, blockSize) == 0;
  return runLoop(blocks, initial, [&](SymInt trip, const Tensors &carried) {
    SymInt first = (direction == Direction::Forward ? trip : max(blocks - 1 - trip, 0)) * blockSize;
    return step({first, areAllFull ? blockSize : min(Span::between(first, count).count, blockSize)},
                carried);
  });
}

Tensor ops::getSpan(const Tensor &tensor, int64_t dim, Span span) {
  return slice(tensor, dim, span.first, span.count);
}

Tensor ops::getBlock(const Tensor &matrices, Span rows, Span columns) {
  return getSpan(getSpan(matrices, -2, rows), -1, columns);
}

Tensor ops::withBlock(const Tensor &matrices, SymInt row, SymInt column, const Tensor &block) {
  Tensor result = matrices.copy();
  getBlock(result, {row, block.getSize(-2)}, {column, block.getSize(-1)}).write(block);
  return result;
}

Tensor ops::subtractProduct(const Tensor &minuend, const Tensor &lhs, const Tensor &rhs) {
  return lhs.getSize(-1) == 0 ? minuend : minuend - multiplyMatrices(lhs, rhs);
}
