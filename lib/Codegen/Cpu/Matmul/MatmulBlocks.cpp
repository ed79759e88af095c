#include "MatmulBlocks.h"

#include "Cpu/Prefetch.h"

using namespace rushlight;
using namespace rushlight::codegen;

void MatmulBlocks::forEachRun(llvm::function_ref<void(const PanelRun &)> visit) {
  SymInt panels = schedule.countPanels(problem), rowVariable = variables.end()[-2];
  Shape blockCounts = emitter.kernel.getParallel().drop_back();
  blockCounts.back() = ceilDiv(schedule.rows, schedule.blockRows);
  bool keepsLeftCopy = schedule.usesTiles() && schedule.copiesLeft();
  SymInt blockRows = getEvenBlockRows();
  SymInt firstBlock = emitter.let(floorDiv(emitter.begin, panels));
  emitter.loop(ceilDiv(emitter.end, panels) - firstBlock, [&](SymInt offset) {
    SymInt block = firstBlock + offset;
    Point point = emitter.locate(block, llvm::ArrayRef(variables).drop_back(), blockCounts);
    Span rows =
        getBlock(emitter, rowVariable, schedule.rows, point.coordinates[rowVariable], blockRows);
    SymInt first = emitter.let(max(emitter.begin - block * panels, 0));
    SymInt count = emitter.let(min(emitter.end - block * panels, panels) - first);
    if (depthBlocks == 1)
      return visit({point, rows, first, count, keepsLeftCopy ? emitter.keepBlock(block) : false});
    SymInt groups =
        emitter.let(where(schedule.isOneStream(), count, ceilDiv(count, schedule.groupPanels)));
    emitter.loop(groups, [&](SymInt group) {
      SymInt skipped = emitter.let(floorDiv(group * count, groups));
      visit({point, rows, first + skipped,
             emitter.let(floorDiv((group + 1) * count, groups) - skipped), false});
    });
  });
}

/// Static rows have been cut evenly already.
SymInt MatmulBlocks::getEvenBlockRows() {
  int64_t most = schedule.blockRows, unit = schedule.leftCopyRows;
  if (schedule.rows.isConstant() || (schedule.rows <= most).isTrue() || most % unit != 0)
    return most;
  SymInt blocks = max(ceilDiv(schedule.rows, most), 1);
  return emitter.let(ceilDiv(schedule.rows, blocks * unit), most / unit) * unit;
}

Span MatmulBlocks::getDepthSpan(SymInt depthBlock) {
  Span span = getBlock(emitter, emitter.kernel.getInnerVariables()[0], problem.depth, depthBlock,
                       schedule.blockDepth);
  // A depth of 0 has one block too, even if it is known to be a multiple of the blocks' size.
  if (span.count.isConstant() && !(span.count <= problem.depth).isTrue())
    span.count = emitter.let(min(span.count, problem.depth), span.count);
  return span;
}

Span MatmulBlocks::getColumnSpan(SymInt panel) {
  return getBlock(emitter, variables.back(), problem.columns, panel, schedule.tile.columns);
}

Span MatmulBlocks::getTileSpan(const PanelRun &run, SymInt number) {
  int64_t height = schedule.tile.rows;
  return {run.rows.variable, run.rows.first + number * height,
          emitter.let(min(run.rows.count - number * height, height), height)};
}

Panel MatmulBlocks::getNextPanel(const PanelRun &run, SymInt offset, SymInt depthBlock,
                                 SymInt tiles) {
  SymBool hasNext = offset + 1 < run.count, isLastBlock = eq(depthBlock, depthBlocks - 1);
  // The next run is likely this thread's too, but a wrong guess slows a memory-bound matmul.
  SymBool guessesNextRun = tiles > 4 && run.first + run.count < schedule.countPanels(problem);
  SymInt advance = (hasNext || doesNextBatchFollow() || guessesNextRun).asInt();
  SymInt number = run.first + emitter.let(where(hasNext || isLastBlock, offset + advance, 0));
  SymInt nextBlock = emitter.let(
      where(hasNext, depthBlock, where(isLastBlock, depthBlock * (1 - advance), depthBlock + 1)));
  Panel next{number, getDepthSpan(nextBlock), getColumnSpan(number)};
  if (SymBool streams = schedule.isOneStream(); !streams.isFalse()) {
    int64_t depthAhead =
        streamedBytesAhead / (schedule.tile.columns * getByteSize(problem.right.dtype));
    next.number = emitter.let(where(streams, run.first + offset, number));
    next.depth.first = emitter.let(
        where(streams, depthBlock * schedule.blockDepth + depthAhead, next.depth.first));
  }
  return next;
}

/// Whether the item after a batch's last panel is the next batch's first, which lies just after it.
bool MatmulBlocks::doesNextBatchFollow() const {
  return problem.isPacked() && (schedule.rows <= schedule.blockRows).isTrue() &&
         variables.size() > 2 &&
         KernelEmitter::getExpression(&emitter.getBody(RightBody).front())
             .dependsOn(variables.end()[-3]);
}
