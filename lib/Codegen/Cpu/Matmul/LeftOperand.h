#pragma once

#include "Cpu/Prefetch.h"
#include "MatmulBlocks.h"

namespace rushlight::codegen {

/// How a matmul gets at its left operand: where it lies, or through a copy of a block.
class LeftOperand {
public:
  /// A copy has the layout of `kernel`.
  LeftOperand(KernelEmitter &emitter, const MatmulProblem &problem, const MatmulSchedule &schedule,
              TileKernel &kernel);

  /// Where the run's block lies. A copy is there only after `copyBlock`, or `copyForTile`.
  Matrix getBlock(const PanelRun &run, const Span &depth);
  void copyBlock(const PanelRun &run, const Span &depth);

  /// If `isNeeded`, copies the `rows` of tile `number` to their place in the block, `destination`.
  /// Copying them this late lets the tiles before it prefetch them.
  void copyForTile(SymBool isNeeded, const PanelRun &run, SymInt number, const Span &rows,
                   const Span &depth, const Matrix &destination);
  /// If `isNeeded`, lists the share of tile `number` in the rows that are read or copied next.
  void listNextRows(SymBool isNeeded, const PanelRun &run, SymInt number, const Span &depth,
                    PrefetchList &list);
  /// Tells a tile how to find its `rows` in place, where a stride cannot.
  void describeWindows(Tile &tile, const Point &point, const Span &rows);

private:
  /// The rows that are copied together make a group. A tile starts at `row` of its group.
  struct PlaceInGroup {
    SymInt group, row;
  };
  PlaceInGroup findGroup(SymInt tile);
  Span getGroupRows(const PanelRun &run, SymInt group);

  KernelEmitter &emitter;
  const MatmulSchedule &schedule;
  TileKernel &kernel;
  mlir::Block &body;
  std::optional<RowLayout> inPlace;
  SymInt depthStride = 1;
  Matrix copy;
};

} // namespace rushlight::codegen
