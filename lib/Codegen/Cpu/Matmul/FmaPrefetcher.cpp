#include "FmaPrefetcher.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

static constexpr int64_t listedLinesPerIteration = 2;
/// Memory is read faster at a few places at once than at one.
static constexpr int64_t maxStreams = 4;
/// How far ahead a panel is brought from the second-level cache to the first.
static constexpr int64_t panelDistanceBytes = 2048;

void FmaPrefetcher::fetchBytes(Value pointer, SymInt offset, int64_t bytes, int level) {
  for (int64_t line = 0; line < bytes; line += cacheLineBytes)
    emitter.prefetch(emitter.getAddress(pointer, DType::U8, offset + line), level);
}

void FmaPrefetcher::fetchOldSums() {
  int64_t bytes = getByteSize(tile.sums.dtype);
  emitter.when(tile.accumulates, [&] {
    for (int64_t row = 0; row < shape.rows; ++row)
      fetchBytes(tile.sums.pointer, row * tile.sums.rowStride * bytes, shape.columns * bytes, 2);
  });
}

void FmaPrefetcher::beginRun(SymInt number) {
  run = number;
  if (tile.prefetch.nextPanel)
    nextPanel = emitter.getAddress(tile.prefetch.nextPanel, DType::U8,
                                   run * floorDiv(tile.depth.count, stepDepth) *
                                       tile.prefetch.bytesPerStep);
}

void FmaPrefetcher::fetchInIteration(SymInt iteration) {
  if (nextPanel)
    fetchNextPanel(iteration);
  if (tile.prefetch.listLength == 0)
    return;
  SymInt first = (run * iterations + iteration) * listedLinesPerIteration;
  Value isListed =
      emitter.make<mlir::arith::CmpIOp>(mlir::arith::CmpIPredicate::slt, emitter.evaluate(first),
                                        emitter.evaluate(tile.prefetch.listLength));
  emitter.when(isListed, [&] { fetchListed(first); });
}

void FmaPrefetcher::fetchNextPanel(SymInt iteration) {
  SymInt bytes = tile.prefetch.bytesPerStep * stepsPerIteration;
  bool isWholeLines = bytes.isConstant() && floorMod(bytes, cacheLineBytes) == 0;
  int64_t streams = isWholeLines ? std::gcd(*bytes.getConstant() / cacheLineBytes, maxStreams) : 1;
  for (int64_t stream = 0; stream < streams; ++stream)
    fetchBytes(nextPanel, (stream * iterations + iteration) * floorDiv(bytes, streams),
               bytes.getRange().max / streams, 2);
}

void FmaPrefetcher::fetchListed(SymInt first) {
  for (int64_t line = 0; line < listedLinesPerIteration; ++line) {
    Value entry = emitter.getAddress(tile.prefetch.list, DType::I64, first + line);
    emitter.prefetch(emitter.make<mlir::LLVM::LoadOp>(emitter.getPointerType(), entry), 2);
  }
}

void FmaPrefetcher::fetchInStep(const Matrix &panel, SymInt iteration, int64_t offset) {
  int64_t stepBytes = shape.columns * stepDepth * getByteSize(panel.dtype);
  bool isContiguous = panel.rowStride == shape.columns;
  bool startsLine = offset * stepBytes % cacheLineBytes == 0;
  SymInt step = iteration * stepsPerIteration + offset;
  if (isContiguous && startsLine)
    fetchBytes(panel.pointer, step * stepBytes + panelDistanceBytes, stepBytes, 1);
}

void FmaPrefetcher::fetchRestOfList() {
  SymInt done = iterations * tile.left.runs;
  emitter.loop(ceilDiv(tile.prefetch.listLength, listedLinesPerIteration) - done,
               [&](SymInt offset) { fetchListed((done + offset) * listedLinesPerIteration); });
}
