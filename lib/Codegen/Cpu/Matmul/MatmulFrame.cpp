#include "MatmulFrame.h"

#include "MicroKernel.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;

/// The cost of an epilogue that adds a bias and a residual, and clamps.
static constexpr int64_t maxBriefCycles = 24;

MatmulFrame::MatmulFrame(KernelEmitter &emitter, int64_t panelWidth)
    : emitter(emitter), variables(emitter.kernel.getParallelVariables()),
      extents(emitter.kernel.getParallel()), rows(extents.end()[-2]), columns(extents.back()),
      depth(emitter.kernel.getInner()[0]), dtype(emitter.getYieldedType(0)),
      panelType(emitter.getYieldedType(1)), isPacked(emitter.kernel.getPanelWidth() > 0),
      lanes(choosePanelWidth(emitter.target, dtype, 1)),
      panelWidth(isPacked ? emitter.kernel.getPanelWidth() : panelWidth) {}

int64_t MatmulFrame::chooseBlockSize(SymInt extent, int64_t most, int64_t unit) {
  int64_t units = llvm::divideCeil(std::max<int64_t>(extent.getRange().max, 1), unit);
  int64_t mostUnits = std::max<int64_t>(most / unit, 1);
  if (!extent.isConstant())
    return std::min(units, mostUnits) * unit;
  return llvm::divideCeil(units, llvm::divideCeil(units, mostUnits)) * unit;
}

void MatmulFrame::countBlocks() {
  depthBlocks = max(ceilDiv(depth, blockDepth), 1);
  groupPanels = std::clamp<int64_t>(
      outerCacheShares * emitter.target.cacheBytes / (blockRows * panelWidth * getByteSize(dtype)),
      1, std::max<int64_t>(ceilDiv(columns, panelWidth).getRange().max, 1));
}

bool MatmulFrame::isTall() const {
  return isPacked && rows.getRange().max > (columns.getRange().max - 1) / 2 &&
         (depth * columns * getByteSize(panelType) <= emitter.target.cacheBytes / 2).isTrue();
}

SymInt MatmulFrame::countPanels() const {
  return product(Shape(extents.begin(), extents.end() - 2)) * ceilDiv(columns, panelWidth);
}

SymInt MatmulFrame::emitRuns(bool keepsLeft, llvm::function_ref<void(const Run &)> visit) {
  SymInt panels = ceilDiv(columns, panelWidth);
  Shape blockCounts(extents.begin(), extents.end() - 1);
  blockCounts.back() = ceilDiv(rows, blockRows);
  SymInt firstBlock = emitter.let(floorDiv(emitter.begin, panels));
  emitter.loop(ceilDiv(emitter.end, panels) - firstBlock, [&](SymInt offset) {
    SymInt block = firstBlock + offset;
    Point point = emitter.locate(block, llvm::ArrayRef(variables).drop_back(), blockCounts);
    SymInt rowVariable = variables.end()[-2];
    Span rowSpan = getBlock(emitter, rowVariable, rows, point.coordinates[rowVariable], blockRows);
    SymInt first = emitter.let(max(emitter.begin - block * panels, 0));
    SymInt count = emitter.let(min(emitter.end - block * panels, panels) - first);
    if (depthBlocks == 1)
      return visit({point, rowSpan, first, count, keepsLeft ? emitter.keepBlock(block) : false});
    SymInt groups = emitter.let(ceilDiv(count, groupPanels));
    emitter.loop(groups, [&](SymInt group) {
      SymInt skipped = emitter.let(floorDiv(group * count, groups));
      visit({point, rowSpan, first + skipped,
             emitter.let(floorDiv((group + 1) * count, groups) - skipped), false});
    });
  });
  return product(blockCounts) * panels;
}

Span MatmulFrame::getDepthSpan(SymInt depthBlock) {
  return getBlock(emitter, emitter.kernel.getInnerVariables()[0], depth, depthBlock, blockDepth);
}

Panel MatmulFrame::getPanel(SymInt number, SymInt depthBlock) {
  return {number, getDepthSpan(depthBlock),
          getBlock(emitter, variables.back(), columns, number, panelWidth)};
}

Panel MatmulFrame::getNextPanel(const Run &run, SymInt offset, SymInt depthBlock, SymInt tiles) {
  SymBool hasNext = offset + 1 < run.count, isLast = eq(depthBlock, depthBlocks - 1);
  // The next run is likely this thread's too, but a wrong guess slows a memory-bound matmul.
  SymInt advance = (hasNext || hasWeightsByBatch() ||
                    (tiles > 4 && run.first + run.count < ceilDiv(columns, panelWidth)))
                       .asInt();
  SymInt nextOffset = emitter.let(where(hasNext || isLast, offset + advance, 0));
  return getPanel(run.first + nextOffset,
                  emitter.let(where(hasNext, depthBlock,
                                    where(isLast, depthBlock * (1 - advance), depthBlock + 1))));
}

Span MatmulFrame::getTileSpan(const Span &rowSpan, SymInt row, int64_t tileRows) {
  return {rowSpan.variable, rowSpan.first + row,
          emitter.let(min(rowSpan.count - row, tileRows), tileRows)};
}

/// The first panel of the next batch then follows the last of this one.
bool MatmulFrame::hasWeightsByBatch() {
  return isPacked && (rows <= blockRows).isTrue() && variables.size() > 2 &&
         KernelEmitter::getExpression(&emitter.getBody(1).front()).dependsOn(variables.end()[-3]);
}

void MatmulFrame::emitEpilogue(const Point &point, const Span &rowSpan, const Span &columnSpan,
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
