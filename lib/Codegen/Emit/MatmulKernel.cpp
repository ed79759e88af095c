/// The template for a matmul.
///
/// A work item is one panel of columns in one block of rows. For a run of items in a block, a
/// thread goes through the depth in blocks, and through the panels within each. A panel stays in
/// the second-level cache while the tiles go down the left operand's block, which may come from the
/// third. Each product is summed in the same order however the items are divided, so its bits are
/// the same too.
#include "BlockProducts.h"
#include "DotProducts.h"
#include "LeftOperand.h"
#include "RightOperand.h"

#include <numeric>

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
/// A thread counts on this many times its second-level cache in the third.
static constexpr int64_t outerCacheShares = 4;
/// A panel's cost is small beside that of this many rows, and more would only make items fewer.
static constexpr int64_t maxBlockRows = 1024;
/// The tiles in a block of rows that streams past weights in the cache.
static constexpr int64_t tallBlockTiles = 8;
/// How many rows of the right operand are read side by side when memory is what limits the speed.
static constexpr int64_t streamedDepth = 8;
/// The cost of an epilogue that adds a bias and a residual, and clamps.
static constexpr int64_t maxBriefCycles = 24;

/// The size, a multiple of `unit`, that cuts `extent` into the fewest even blocks of at most
/// `most`.
static int64_t chooseBlockSize(SymInt extent, int64_t most, int64_t unit) {
  int64_t units = llvm::divideCeil(std::max<int64_t>(extent.getRange().max, 1), unit);
  int64_t mostUnits = std::max<int64_t>(most / unit, 1);
  if (!extent.isConstant())
    return std::min(units, mostUnits) * unit;
  return llvm::divideCeil(units, llvm::divideCeil(units, mostUnits)) * unit;
}

namespace {
class MatmulKernel {
public:
  explicit MatmulKernel(KernelEmitter &emitter)
      : emitter(emitter), variables(emitter.kernel.getParallelVariables()),
        extents(emitter.kernel.getParallel()), rows(extents.end()[-2]), columns(extents.back()),
        depth(emitter.kernel.getInner()[0]), dtype(emitter.getYieldedType(0)),
        panelType(emitter.getYieldedType(1)), isPacked(emitter.kernel.getPanelWidth() > 0),
        lanes(choosePanelWidth(emitter.target, dtype, 1)),
        panelWidth(isPacked ? emitter.kernel.getPanelWidth()
                            : choosePanelWidth(emitter.target, dtype, columns)),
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
    SymInt panels = ceilDiv(columns, panelWidth);
    Shape blockCounts(extents.begin(), extents.end() - 1);
    blockCounts.back() = ceilDiv(rows, blockRows);
    SymInt firstBlock = emitter.let(floorDiv(emitter.begin, panels));
    emitter.loop(ceilDiv(emitter.end, panels) - firstBlock, [&](SymInt offset) {
      SymInt block = firstBlock + offset;
      Point point = emitter.locate(block, llvm::ArrayRef(variables).drop_back(), blockCounts);
      SymInt rowVariable = variables.end()[-2];
      Span rowSpan =
          getBlock(emitter, rowVariable, rows, point.coordinates[rowVariable], blockRows);
      SymInt first = emitter.let(max(emitter.begin - block * panels, 0));
      SymInt count = emitter.let(min(emitter.end - block * panels, panels) - first);
      if (depthBlocks == 1)
        return emitPanels(point, rowSpan, first, count,
                          keepsLeft() ? emitter.keepBlock(block) : false);
      SymInt groups = emitter.let(ceilDiv(count, groupPanels));
      emitter.loop(groups, [&](SymInt group) {
        SymInt skipped = emitter.let(floorDiv(group * count, groups));
        emitPanels(point, rowSpan, first + skipped,
                   emitter.let(floorDiv((group + 1) * count, groups) - skipped), false);
      });
    });

    SymInt items = product(blockCounts) * panels;
    SymInt batches = product(Shape(extents.begin(), extents.end() - 2));
    // A vector of the right operand costs half a cycle for each row, and a few to fetch.
    SymInt vectors = batches * panels * (panelWidth / lanes);
    return {items,
            vectors * (floorDiv(depth * (rows + 6), 2) +
                       rows * KernelEmitter::estimateCycles(emitter.getBody(2))),
            estimateSetupCycles()};
  }

private:
  /// Whether a copy of the left operand's block serves all of a thread's runs in that block.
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

  /// Whether the weights stay in the cache while the rows stream past. Threads then share out the
  /// rows, as the kernels before and after do, so each finds its own in its cache.
  bool isTall() const {
    return isPacked && rows.getRange().max > (columns.getRange().max - 1) / 2 &&
           (depth * columns * getByteSize(panelType) <= emitter.target.cacheBytes / 2).isTrue();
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
    depthBlocks = max(ceilDiv(depth, blockDepth), 1);
    int64_t room = streamsLeft ? outerCacheShares * cache : cache / 2, unit = left.getRowUnit();
    blockRows = mostRows * blockDepth * bytes <= cache * 3 / 4
                    ? llvm::alignTo(mostRows, micro.tileRows)
                    : chooseBlockSize(rows, room / (blockDepth * bytes), unit);
    if (streamsLeft)
      blockRows = std::min(blockRows, chooseBlockSize(rows, maxBlockRows, unit));
    // With few panels, only blocks of rows give the threads something to share.
    SymInt panels = ceilDiv(columns, panelWidth);
    SymInt allPanels = product(Shape(extents.begin(), extents.end() - 2)) * panels;
    if (isTall())
      blockRows = std::min(blockRows, chooseBlockSize(rows, tallBlockTiles * micro.tileRows, unit));
    else if (isPacked ? (rows > columns).isTrue() : right && allPanels == 1)
      blockRows = std::min(blockRows, chooseBlockSize(rows, mostRows / 2 + unit, unit));
    groupPanels = std::clamp<int64_t>(outerCacheShares * cache / (blockRows * panelWidth * bytes),
                                      1, std::max<int64_t>(panels.getRange().max, 1));
  }

  void emitPanels(const Point &point, const Span &rowSpan, SymInt first, SymInt count,
                  SymBool hasLeft) {
    auto getDepthSpan = [&](SymInt number) {
      return getBlock(emitter, emitter.kernel.getInnerVariables()[0], depth, number, blockDepth);
    };
    auto getColumnSpan = [&](SymInt offset) {
      return getBlock(emitter, variables.back(), columns, first + offset, panelWidth);
    };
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
      emitter.loop(count, [&](SymInt offset) {
        SymBool hasNext = offset + 1 < count;
        Span columnSpan = getColumnSpan(offset);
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
        // The next run is likely this thread's too, but a wrong guess slows a memory-bound matmul.
        SymInt advance = (hasNext || hasWeightsByBatch() ||
                          (tiles > 4 && first + count < ceilDiv(columns, panelWidth)))
                             .asInt();
        SymInt nextOffset = emitter.let(where(hasNext || isLast, offset + advance, 0));
        Span nextDepthSpan = getDepthSpan(emitter.let(
            where(hasNext, depthBlock, where(isLast, depthBlock * (1 - advance), depthBlock + 1))));
        right->beginPass({point,
                          {first + offset, depthSpan, columnSpan},
                          {first + nextOffset, nextDepthSpan, getColumnSpan(nextOffset)},
                          tiles,
                          depthBlock * count + offset,
                          hasNext || !isLast});
        emitter.loop(tiles, [&](SymInt tile) {
          SymInt row = tile * micro.tileRows;
          Span tileSpan = {rowSpan.variable, rowSpan.first + row,
                           emitter.let(min(rowSpan.count - row, micro.tileRows), micro.tileRows)};
          Matrix tileSums =
              getSubmatrix(emitter, sums, depthBlocks == 1 ? 0 : offset * blockRows + row);
          PrefetchList wanted(emitter, wantedLines);
          left.prepareTile(eq(offset, 0) && !hasLeft, point, rowSpan, row, depthSpan,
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

  /// The first panel of the next batch then follows the last of this one.
  bool hasWeightsByBatch() {
    return isPacked && (rows <= blockRows).isTrue() && variables.size() > 2 &&
           KernelEmitter::getExpression(&emitter.getBody(1).front()).dependsOn(variables.end()[-3]);
  }

  /// Runs on a tile that is still in the first-level cache. It is a loop, not part of the unrolled
  /// micro-kernel, so that a long body costs neither registers nor compile time there.
  void emitEpilogue(const Point &point, const Span &rowSpan, const Span &columnSpan,
                    const Matrix &tile) {
    mlir::Block &body = emitter.getBody(2);
    // A loop over the few vectors of a row would cost as much as a brief body.
    bool isBrief =
        KernelEmitter::estimateCycles(body) <= maxBriefCycles && floorMod(columns, panelWidth) == 0;
    int64_t vectors = isBrief ? 2 : emitter.countInterleaved(body, panelWidth);
    int64_t most = std::gcd(panelWidth, lanes * vectors);
    int64_t width = emitter.chooseWidth(body, columnSpan.variable, most, lanes);
    emitter.loop(rowSpan.count, [&](SymInt row) {
      emitProductRow(emitter, body, point.with(rowSpan.variable, rowSpan.first + row), columnSpan,
                     getSubmatrix(emitter, tile, row), width);
    });
  }

  KernelEmitter &emitter;
  Shape variables, extents;
  SymInt rows, columns, depth;
  DType dtype, panelType;
  bool isPacked;
  int64_t lanes, panelWidth;
  MicroKernel micro;
  bool usesDots;
  std::optional<BlockProducts> blockProducts;
  LeftOperand left;
  int64_t blockRows = 0, blockDepth = 0;
  SymInt depthBlocks;
  /// How many panels' partial sums are kept while the depth is gone through. They pass through the
  /// cache in order, so they may exceed it; each further group copies the left operand again.
  int64_t groupPanels = 0;
  /// Missing unless tiles do the work.
  std::optional<RightOperand> right;
  Matrix sums;
  Value wantedLines;
};
} // namespace

Workload codegen::emitMatmulKernel(KernelEmitter &emitter) { return MatmulKernel(emitter).emit(); }
