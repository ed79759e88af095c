#pragma once

#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

/// A panel of the right operand, within one block of the depth.
struct Panel {
  SymInt number;
  Span depth, columns;
};

/// What the matmul templates share: how the work is cut up, and the epilogue.
///
/// A work item is one panel of columns in one block of rows. For a run of items in a block, a
/// thread goes through the depth in blocks, and through the panels within each. Each product is
/// summed in the same order however the items are divided, so its bits are the same too.
class MatmulFrame {
protected:
  /// Neighbouring panels in one block of rows.
  struct Run {
    Point point;
    Span rows;
    SymInt first, count;
    /// Whether the thread still has its copy of the left operand's block.
    SymBool hasLeft;
  };

  /// A thread counts on this many times its second-level cache in the third.
  static constexpr int64_t outerCacheShares = 4;

  MatmulFrame(KernelEmitter &emitter, int64_t panelWidth);

  /// The size, a multiple of `unit`, that cuts `extent` into the fewest even blocks of at most
  /// `most`.
  static int64_t chooseBlockSize(SymInt extent, int64_t most, int64_t unit);
  /// Derives `depthBlocks` and `groupPanels` from the sizes of a block.
  void countBlocks();
  /// Whether the weights stay in the cache while the rows stream past. Threads then share out the
  /// rows, as the kernels before and after do, so each finds its own in its cache.
  bool isTall() const;
  /// Of all batches.
  SymInt countPanels() const;

  /// Emits the loops over a thread's items, and returns the number of all items. With `keepsLeft`,
  /// a copy of the left operand's block serves all of a thread's runs in that block.
  SymInt emitRuns(bool keepsLeft, llvm::function_ref<void(const Run &)> visit);
  Span getDepthSpan(SymInt depthBlock);
  Panel getPanel(SymInt number, SymInt depthBlock);
  /// The panel to fetch while `tiles` tiles work on the one at `offset` in `run`.
  Panel getNextPanel(const Run &run, SymInt offset, SymInt depthBlock, SymInt tiles);
  Span getTileSpan(const Span &rowSpan, SymInt row, int64_t tileRows);

  /// Runs on a tile that is still in the first-level cache. It is a loop, not part of the unrolled
  /// micro-kernel, so that a long body costs neither registers nor compile time there.
  void emitEpilogue(const Point &point, const Span &rowSpan, const Span &columnSpan,
                    const Matrix &tile);

  KernelEmitter &emitter;
  Shape variables, extents;
  SymInt rows, columns, depth;
  DType dtype, panelType;
  bool isPacked;
  int64_t lanes, panelWidth;
  int64_t blockRows = 0, blockDepth = 0;
  SymInt depthBlocks;
  /// How many panels' partial sums are kept while the depth is gone through. They pass through the
  /// cache in order, so they may exceed it; each further group copies the left operand again.
  int64_t groupPanels = 0;

private:
  bool hasWeightsByBatch();
};

} // namespace rushlight::codegen
