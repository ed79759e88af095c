#pragma once

#include "MatmulSchedule.h"

namespace rushlight::codegen {

/// A panel of the right operand, within one block of the depth.
struct Panel {
  SymInt number;
  Span depth, columns;
};

/// Neighbouring panels that one thread multiplies by one block of rows.
struct PanelRun {
  /// The coordinates of the batch.
  Point point;
  Span rows;
  SymInt first, count;
  /// Whether the thread still has its copy of the left operand's block, from its last run.
  SymBool hasLeftCopy;
};

/// Cuts a matmul into the blocks of its schedule.
///
/// A work item is one panel of columns in one block of rows. For a run of items in a block, a
/// thread goes through the depth in blocks, and through the panels within each. Each product is
/// summed in the same order however the items are divided, so its bits are the same too.
class MatmulBlocks {
public:
  MatmulBlocks(KernelEmitter &emitter, const MatmulProblem &problem, const MatmulSchedule &schedule)
      : depthBlocks(schedule.countDepthBlocks(problem)), emitter(emitter), problem(problem),
        schedule(schedule), variables(emitter.kernel.getParallelVariables()) {}

  const SymInt depthBlocks;

  /// Emits the loops over a thread's items.
  void forEachRun(llvm::function_ref<void(const PanelRun &)> visit);

  Span getDepthSpan(SymInt depthBlock);
  Span getColumnSpan(SymInt panel);
  /// The rows of tile `number` in a run's block.
  Span getTileSpan(const PanelRun &run, SymInt number);
  /// The panel to fetch while `tiles` tiles work on the one at `offset` in `run`.
  Panel getNextPanel(const PanelRun &run, SymInt offset, SymInt depthBlock, SymInt tiles);

private:
  SymInt getEvenBlockRows();
  bool doesNextBatchFollow() const;

  KernelEmitter &emitter;
  const MatmulProblem &problem;
  const MatmulSchedule &schedule;
  Shape variables;
};

} // namespace rushlight::codegen
