/// The template for a matmul in vector registers. A panel stays in the second-level cache while the
/// tiles go down the left operand's block, which may come from the third.
#include "BlockProducts.h"
#include "DotProducts.h"
#include "LeftOperand.h"
#include "RightOperand.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

/// With fewer steps than this, storing and reloading the partial sums takes too much of the time.
static constexpr int64_t minBlockDepth = 256;
/// Rows that are read in place need longer stretches, for the CPU to fetch them ahead.
static constexpr int64_t minInPlaceDepth = 768;
/// Longer stretches gain nothing, and leave room for fewer rows.
static constexpr int64_t maxStreamedDepth = 1280;
/// A panel's cost is small beside that of this many rows, and more would only make items fewer.
static constexpr int64_t maxBlockRows = 1024;
/// The tiles in a block of rows that streams past weights in the cache.
static constexpr int64_t tallBlockTiles = 8;
/// How many rows of the right operand are read side by side when memory is what limits the speed.
static constexpr int64_t streamedDepth = 8;

namespace {
class MatmulKernel : MatmulFrame {
public:
  explicit MatmulKernel(KernelEmitter &emitter)
      : MatmulFrame(emitter, choosePanelWidth(emitter.target, emitter.getYieldedType(0),
                                              emitter.kernel.getParallel().back())),
        micro(emitter, panelType, panelWidth, rows),
        usesDots(!isPacked && prefersDotProducts(emitter, emitter.getBody(1), rows,
                                                 emitter.kernel.getInnerVariables()[0],
                                                 variables.back(), lanes)),
        blockProducts(findBlockProducts()),
        left(emitter, lanes, micro.tileRows, !usesDots && !blockProducts) {
    chooseBlocks();
    left.reserveCopy(blockRows, blockDepth);
    if (right)
      right->reserveWideCopy(blockRows / micro.tileRows);
    int64_t bytes = getByteSize(dtype);
    if (!isPacked && !isSmall())
      wantedLines = emitter.reserveScratch(PrefetchList::capacity * sizeof(void *));
    int64_t keptRows = depthBlocks != 1 ? blockRows * groupPanels
                       : usesDots       ? blockRows
                                        : micro.tileRows;
    sums = {emitter.reserveScratch(keptRows * panelWidth * bytes), dtype, panelWidth};
  }

  Workload emit() {
    SymInt items = emitRuns(keepsLeft(), [&](const Run &run) { emitPanels(run); });
    // A vector of the right operand costs half a cycle for each row, and a few to fetch.
    SymInt vectors = countPanels() * (panelWidth / lanes);
    return {items,
            vectors * (floorDiv(depth * (rows + 6), 2) +
                       rows * KernelEmitter::estimateCycles(emitter.getBody(2))),
            estimateSetupCycles()};
  }

private:
  bool keepsLeft() const { return right && !left.getInPlaceLayout() && depthBlocks == 1; }

  SymInt estimateSetupCycles() {
    if (isStreaming())
      return depth * 100;
    // A run's first panel is copied before it is in the cache.
    SymInt panel =
        right && right->isCopied() ? min(depth, blockDepth) * (panelWidth / lanes) * 8 : 0;
    SymInt vectors = left.getInPlaceLayout() ? 0 : min(rows, blockRows) * ceilDiv(depth, lanes);
    return panel + vectors * (keepsLeft() ? 1 : 8);
  }

  std::optional<BlockProducts> findBlockProducts() {
    if (isPacked || usesDots || rows != micro.tileRows)
      return std::nullopt;
    return BlockProducts::find(emitter, emitter.getBody(1),
                               {emitter.kernel.getInnerVariables()[0], 0, depth}, variables.back(),
                               panelWidth, lanes);
  }

  /// Whether the time goes into reading a wide, row-major right operand from memory.
  bool isStreaming() {
    return !isPacked && !usesDots && !blockProducts && rows.getRange().max <= 2 * micro.tileRows &&
           columns.getRange().max > 4 * panelWidth &&
           emitter.countScatteredAccesses(emitter.getBody(1), variables.back(), lanes) == 0;
  }

  /// The CPU fetches such matrices ahead by itself, for less than it costs to list their lines.
  bool isSmall() const {
    SymInt elements = (rows + columns) * depth + rows * columns;
    return (elements * getByteSize(dtype) <= emitter.target.cacheBytes / 4).isTrue();
  }

  void chooseBlocks() {
    const std::optional<RowLayout> &inPlace = left.getInPlaceLayout();
    int64_t cache = emitter.target.cacheBytes, bytes = getByteSize(dtype);
    int64_t mostRows = std::clamp<int64_t>(rows.getRange().max, 1, cache);
    int64_t panelStepBytes = panelWidth * getByteSize(panelType);
    // Long, plain rows stream well from the third-level cache, so the panels may have the second.
    // Otherwise the left block takes half of it, or with two panels three quarters.
    bool streamsLeft = !usesDots && (inPlace ? inPlace->runs == 1 : !isPacked);
    int64_t stepBytes = mostRows * bytes + (usesDots ? 0 : 2 * panelStepBytes);
    int64_t leastDepth = streamsLeft ? std::min(cache / 4 / panelStepBytes, maxStreamedDepth)
                         : inPlace   ? minInPlaceDepth
                                     : minBlockDepth;
    int64_t wantedDepth = std::max(cache * 3 / 4 / stepBytes, leastDepth);
    blockDepth = chooseBlockSize(depth, isStreaming() ? streamedDepth : wantedDepth, lanes);
    if (isTall() || blockProducts)
      blockDepth = chooseBlockSize(depth, maxSize, lanes);
    else if (inPlace && inPlace->runs > 1 && !(depth <= blockDepth).isTrue())
      blockDepth = *inPlace->runLength.getConstant();
    if (!usesDots && !blockProducts)
      right.emplace(emitter, lanes, panelWidth, blockDepth, isStreaming());
    int64_t room = streamsLeft ? outerCacheShares * cache : cache / 2, unit = left.getRowUnit();
    blockRows = mostRows * blockDepth * bytes <= cache * 3 / 4
                    ? llvm::alignTo(mostRows, micro.tileRows)
                    : chooseBlockSize(rows, room / (blockDepth * bytes), unit);
    if (streamsLeft)
      blockRows = std::min(blockRows, chooseBlockSize(rows, maxBlockRows, unit));
    // With few panels, only blocks of rows give the threads something to share.
    if (isTall())
      blockRows = std::min(blockRows, chooseBlockSize(rows, tallBlockTiles * micro.tileRows, unit));
    else if (isPacked ? (rows > columns).isTrue() : right && countPanels() == 1)
      blockRows = std::min(blockRows, chooseBlockSize(rows, mostRows / 2 + unit, unit));
    countBlocks();
  }

  void emitPanels(const Run &run) {
    const Point &point = run.point;
    const Span &rowSpan = run.rows;
    SymInt tiles = ceilDiv(rowSpan.count, micro.tileRows);
    // The tiles share the work of fetching the next panel.
    int64_t panelBytes = panelWidth * getByteSize(panelType);
    SymInt pace = !isPacked           ? 0
                  : rows.isConstant() ? ceilDiv(panelBytes, blockRows / micro.tileRows)
                                      : emitter.let(ceilDiv(panelBytes, tiles), panelBytes);
    emitter.loop(depthBlocks, [&](SymInt depthBlock) {
      Span depthSpan = getDepthSpan(depthBlock);
      SymBool isLast = eq(depthBlock, depthBlocks - 1);
      Matrix block = left.getBlock(point, rowSpan, depthSpan);
      emitter.loop(run.count, [&](SymInt offset) {
        Span columnSpan = getPanel(run.first + offset, depthBlock).columns;
        if (blockProducts) {
          blockProducts->emit(emitter, block, micro.tileRows, point, columnSpan, sums);
          return emitEpilogue(point, rowSpan, columnSpan, sums);
        }
        if (usesDots) {
          Matrix own = getSubmatrix(emitter, sums, depthBlocks == 1 ? 0 : offset * blockRows);
          emitDotProducts(emitter, block, *rows.getConstant(), emitter.getBody(1), point, depthSpan,
                          columnSpan, own, depthBlock > 0, lanes);
          return emitter.when(isLast, [&] { emitEpilogue(point, rowSpan, columnSpan, own); });
        }
        right->beginPass({point,
                          {run.first + offset, depthSpan, columnSpan},
                          getNextPanel(run, offset, depthBlock, tiles),
                          tiles,
                          depthBlock * run.count + offset,
                          offset + 1 < run.count || !isLast});
        emitter.loop(tiles, [&](SymInt tile) {
          SymInt row = tile * micro.tileRows;
          Span tileSpan = getTileSpan(rowSpan, row, micro.tileRows);
          Matrix tileSums =
              getSubmatrix(emitter, sums, depthBlocks == 1 ? 0 : offset * blockRows + row);
          PrefetchList wanted(emitter, wantedLines);
          left.prepareTile(eq(offset, 0) && !run.hasLeft, point, rowSpan, row, depthSpan,
                           isPacked ? nullptr : &wanted);
          if (isPacked)
            emitter.when(isLast, [&] {
              emitMatrixPrefetch(emitter, emitter.getBody(2), point, tileSpan, columnSpan);
            });
          else
            wanted.add(isLast, emitter.getBody(2), point, tileSpan, columnSpan);
          MicroKernel::Tile work = {.rows = tileSpan.count,
                                    .depth = depthSpan,
                                    .left = getSubmatrix(emitter, block, row),
                                    .result = tileSums,
                                    .accumulates = depthBlock > 0,
                                    .upcomingBytesPerStep = pace,
                                    .wantedLines = wantedLines};
          right->prepareTile(work, tile, wanted);
          work.wantedLineCount = wanted.getCount();
          left.describeWindows(work, point, tileSpan);
          micro.multiply(work);
          right->finishTile(tile);
          emitter.when(isLast, [&] { emitEpilogue(point, tileSpan, columnSpan, tileSums); });
        });
      });
    });
  }

  MicroKernel micro;
  bool usesDots;
  std::optional<BlockProducts> blockProducts;
  LeftOperand left;
  /// Missing unless tiles do the work.
  std::optional<RightOperand> right;
  Matrix sums;
  Value wantedLines;
};
} // namespace

Workload codegen::emitMatmulKernel(KernelEmitter &emitter) { return MatmulKernel(emitter).emit(); }
