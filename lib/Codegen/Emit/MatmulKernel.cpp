/// The templates for a matmul and for packing its right operand.
///
/// A work item is one panel of columns in one block of rows. For a run of items in a block, a
/// thread goes through the depth in blocks: a block of the left operand, copied to scratch memory
/// if need be, stays in the second-level cache while the panels stream past it. Each product is
/// summed in the same order however the items are divided, so its bits are the same too.
#include "DotProducts.h"
#include "MicroKernel.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

/// With fewer steps than this, storing and reloading the partial sums takes too much of the time.
static constexpr int64_t minBlockDepth = 256;
/// Rows that are read in place need longer stretches, for the CPU to fetch them ahead.
static constexpr int64_t minInPlaceDepth = 768;
/// A panel that is copied on each call should serve more rows than such long ones leave room for.
static constexpr int64_t maxInPlaceRows = 192;
/// How many rows of the right operand are read side by side when memory is what limits the speed.
static constexpr int64_t streamedDepth = 16;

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
        micro(emitter, panelType, panelWidth, rows), inPlaceStride(findInPlaceStride()),
        usesDots(!isPacked && prefersDotProducts(emitter, emitter.getBody(1), rows,
                                                 emitter.kernel.getInnerVariables()[0],
                                                 variables.back(), lanes)) {
    chooseBlocks();
    int64_t bytes = getByteSize(dtype);
    // An odd number of vectors keeps the rows of a tile in different cache sets.
    int64_t leftStride = (blockDepth / lanes | 1) * lanes;
    if (!inPlaceStride)
      leftCopy = {emitter.reserveScratch(blockRows * leftStride * bytes), dtype, leftStride};
    if (!isPacked && !usesDots)
      panel = {emitter.reserveScratch(blockDepth * panelWidth * bytes), dtype, panelWidth};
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
        return emitPanels(point, rowSpan, first, count);
      SymInt groups = emitter.let(ceilDiv(count, groupPanels));
      emitter.loop(groups, [&](SymInt group) {
        SymInt skipped = emitter.let(floorDiv(group * count, groups));
        emitPanels(point, rowSpan, first + skipped,
                   emitter.let(floorDiv((group + 1) * count, groups) - skipped));
      });
    });

    SymInt items = product(blockCounts) * panels;
    SymInt batches = product(Shape(extents.begin(), extents.end() - 2));
    // A vector of the right operand costs half a cycle for each row, and a few to fetch.
    SymInt vectors = batches * panels * (panelWidth / lanes);
    return {items,
            vectors * (floorDiv(depth * (rows + 6), 2) +
                       rows * KernelEmitter::estimateCycles(emitter.getBody(2))),
            isStreaming()   ? depth * 100
            : inPlaceStride ? 0
                            : min(rows, blockRows) * ceilDiv(depth, lanes) * 4};
  }

private:
  /// The distance between the rows of the left operand, if it is best read where it lies.
  std::optional<SymInt> findInPlaceStride() {
    auto load = emitter.getBody(0).back().getOperand(0).getDefiningOp<LoadOp>();
    if (!load || !load.getIndices().empty() ||
        !(isPacked || (rows <= maxInPlaceRows || depth <= minBlockDepth).isTrue()))
      return std::nullopt;
    SymInt row = variables.end()[-2], step = emitter.kernel.getInnerVariables()[0];
    SymInt inRow = load.getPosition().substitute(step, 0), first = inRow.substitute(row, 0);
    SymInt stride = inRow.substitute(row, 1) - first;
    bool isPlain = load.getPosition() == first + row * stride + step && (stride >= 0).isTrue();
    return isPlain ? std::optional(stride) : std::nullopt;
  }

  Matrix getLeftBlock(const Point &point, const Span &rowSpan, const Span &depthSpan) {
    if (!inPlaceStride) {
      emitMatrixCopy(emitter, emitter.getBody(0), point, rowSpan, depthSpan, leftCopy, lanes);
      return leftCopy;
    }
    auto load = emitter.getBody(0).back().getOperand(0).getDefiningOp<LoadOp>();
    Point corner =
        point.with(rowSpan.variable, rowSpan.first).with(depthSpan.variable, depthSpan.first);
    return {emitter.getAddress(emitter.getPointer(load.getPointer()), dtype,
                               emitter.place(load.getPosition(), corner)),
            dtype, emitter.place(*inPlaceStride, point)};
  }

  /// Whether the time goes into reading a wide, row-major right operand from memory.
  bool isStreaming() {
    return !isPacked && !usesDots && rows.getRange().max <= 2 * micro.tileRows &&
           columns.getRange().max > 4 * panelWidth &&
           emitter.countScatteredAccesses(emitter.getBody(1), variables.back(), lanes) == 0;
  }

  /// The left block takes at most half of the cache, and with two panels at most three quarters.
  void chooseBlocks() {
    int64_t cache = emitter.target.cacheBytes, bytes = getByteSize(dtype);
    int64_t mostRows = std::clamp<int64_t>(rows.getRange().max, 1, cache);
    int64_t stepBytes = mostRows * bytes + (usesDots ? 0 : 2 * panelWidth * getByteSize(panelType));
    int64_t wantedDepth =
        std::max(cache * 3 / 4 / stepBytes, inPlaceStride ? minInPlaceDepth : minBlockDepth);
    blockDepth = chooseBlockSize(depth, isStreaming() ? streamedDepth : wantedDepth, lanes);
    depthBlocks = max(ceilDiv(depth, blockDepth), 1);
    int64_t fittingRows = cache / 2 / (blockDepth * bytes);
    // Blocks start on whole vectors, in case the left operand is read down its columns.
    blockRows = mostRows * blockDepth * bytes <= cache * 3 / 4
                    ? llvm::alignTo(mostRows, micro.tileRows)
                    : chooseBlockSize(rows, fittingRows, std::lcm(micro.tileRows, lanes));
    int64_t mostPanels = std::max<int64_t>(ceilDiv(columns, panelWidth).getRange().max, 1);
    groupPanels = std::clamp<int64_t>(2 * cache / (blockRows * panelWidth * bytes), 1, mostPanels);
  }

  void emitPanels(const Point &point, const Span &rowSpan, SymInt first, SymInt count) {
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
      Matrix left = getLeftBlock(point, rowSpan, depthSpan);
      emitter.loop(count, [&](SymInt offset) {
        SymBool hasNext = offset + 1 < count;
        Span columnSpan = getColumnSpan(offset);
        if (usesDots) {
          Matrix own = getSubmatrix(emitter, sums, depthBlocks == 1 ? 0 : offset * blockRows);
          emitDotProducts(emitter, left, *rows.getConstant(), emitter.getBody(1), point, depthSpan,
                          columnSpan, own, depthBlock > 0, lanes);
          return emitter.when(isLast, [&] { emitEpilogue(point, rowSpan, columnSpan, own); });
        }
        // The next run is likely this thread's too, but a wrong guess slows a memory-bound matmul.
        SymInt advance =
            (hasNext || (tiles > 4 && first + count < ceilDiv(columns, panelWidth))).asInt();
        SymInt nextOffset = emitter.let(where(hasNext || isLast, offset + advance, 0));
        Span nextDepthSpan = getDepthSpan(emitter.let(
            where(hasNext, depthBlock, where(isLast, depthBlock * (1 - advance), depthBlock + 1))));
        Value current = panel.pointer, upcoming = panel.pointer;
        if (isPacked) {
          current = getPackedPanel(point, first + offset, depthSpan.first);
          upcoming = getPackedPanel(point, first + nextOffset, nextDepthSpan.first);
        } else {
          emitMatrixCopy(emitter, emitter.getBody(1), point, depthSpan, columnSpan, panel, lanes);
        }
        emitter.loop(tiles, [&](SymInt tile) {
          SymInt row = tile * micro.tileRows;
          Span tileSpan = {rowSpan.variable, rowSpan.first + row,
                           emitter.let(min(rowSpan.count - row, micro.tileRows), micro.tileRows)};
          Matrix tileSums =
              getSubmatrix(emitter, sums, depthBlocks == 1 ? 0 : offset * blockRows + row);
          if (!isPacked)
            emitMatrixPrefetch(emitter, emitter.getBody(1), point, nextDepthSpan,
                               getColumnSpan(nextOffset), tile, tiles);
          emitter.when(isLast, [&] {
            emitMatrixPrefetch(emitter, emitter.getBody(2), point, tileSpan, columnSpan);
          });
          micro.multiply({tileSpan.count, depthSpan, getSubmatrix(emitter, left, row), current,
                          tileSums, depthBlock > 0,
                          emitter.getAddress(upcoming, DType::U8, tile * pace * depthSpan.count),
                          pace});
          emitter.when(isLast, [&] { emitEpilogue(point, tileSpan, columnSpan, tileSums); });
        });
      });
    });
  }

  Value getPackedPanel(const Point &point, SymInt number, SymInt firstStep) {
    auto start = mlir::cast<LoadOp>(emitter.getBody(1).front());
    return emitter.getAddress(emitter.getPointer(start.getPointer()), panelType,
                              emitter.place(start.getPosition(), point) +
                                  (number * depth + firstStep) * panelWidth);
  }

  /// Runs on a tile that is still in the first-level cache. It is a loop, not part of the unrolled
  /// micro-kernel, so that a long body costs neither registers nor compile time there.
  void emitEpilogue(const Point &point, const Span &rowSpan, const Span &columnSpan,
                    const Matrix &tile) {
    mlir::Block &body = emitter.getBody(2);
    int64_t most = std::gcd(panelWidth, lanes * emitter.countInterleaved(body, panelWidth));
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
  std::optional<SymInt> inPlaceStride;
  bool usesDots;
  int64_t blockRows = 0, blockDepth = 0;
  SymInt depthBlocks;
  /// How many panels' partial sums are kept while the depth is gone through. They pass through the
  /// cache in order, so they may exceed it; each further group copies the left operand again.
  int64_t groupPanels = 0;
  Matrix leftCopy, panel, sums;
};
} // namespace

Workload codegen::emitMatmulKernel(KernelEmitter &emitter) { return MatmulKernel(emitter).emit(); }

Workload codegen::emitPackKernel(KernelEmitter &emitter) {
  KernelOp kernel = emitter.kernel;
  mlir::Block &body = emitter.getBody(0);
  DType dtype = emitter.getYieldedType(0);
  int64_t width = kernel.getPanelWidth(), lanes = choosePanelWidth(emitter.target, dtype, 1);
  Shape variables = kernel.getParallelVariables(), counts = kernel.getParallel();
  SymInt depth = kernel.getInner()[0], columns = counts.back();
  counts.back() = ceilDiv(columns, width);
  emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
    SymInt item = emitter.begin + offset;
    Point point = emitter.locate(item, variables, counts);
    Span columnSpan =
        getBlock(emitter, variables.back(), columns, point.coordinates[variables.back()], width);
    Value panel = emitter.getAddress(emitter.getPointer(kernel.getPointerCount() - 1), dtype,
                                     item * depth * width);
    // The padding is multiplied too, and stray subnormal numbers would be slow.
    emitter.when(columnSpan.count < width, [&] {
      emitter.vectorLoop(depth * width, lanes, [&](SymInt first, Lanes some) {
        emitter.store(emitter.constant(emitter.getElementType(dtype), 0), panel, dtype,
                      first + some.getLane(), some);
      });
    });
    emitMatrixCopy(emitter, body, point,
                   getBlock(emitter, kernel.getInnerVariables()[0], depth, 0, depth), columnSpan,
                   {panel, dtype, width}, lanes);
  });
  return {product(counts), product(counts) * depth * width};
}
