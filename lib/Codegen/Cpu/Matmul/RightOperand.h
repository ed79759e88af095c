#pragma once

#include "Cpu/Prefetch.h"
#include "MatmulBlocks.h"

namespace rushlight::codegen {

/// One pass of a thread's tiles over a panel.
struct PanelPass {
  Point point;
  Panel own, next;
  SymInt tiles;
  /// The bytes of a packed `next` that each tile fetches in one step.
  SymInt prefetchRate;
  /// How many passes of this run came before.
  SymInt number;
  /// Whether a pass over `next` is sure to follow.
  SymBool isFollowed;
};

/// How a matmul's tiles get at a panel of the right operand, in each of the ways of `RightAccess`.
/// While they work on one panel, they fetch the next.
class RightOperand {
public:
  /// Packed panels and copies have the layout of `kernel`.
  RightOperand(KernelEmitter &emitter, const MatmulProblem &problem, const MatmulSchedule &schedule,
               TileKernel &kernel);

  /// Makes the pass's own panel ready. The calls below are about this pass.
  void beginPass(const PanelPass &pass);
  /// Gives tile `number` the panel, and its share of fetching a packed next one.
  void describePanel(Tile &tile, SymInt number);
  /// Lists the share of tile `number` in a next panel that is to be copied.
  void listNextPanel(SymInt number, PrefetchList &list);
  /// Copies that share, once the tile has fetched it, if panels are copied ahead.
  void copyAhead(SymInt number);

private:
  bool copiesAhead() const { return schedule.right == RightAccess::CopiedAhead; }
  Matrix getPacked(const Panel &panel);
  Matrix getInPlace(const Panel &panel);
  Matrix getCopy(SymInt passNumber);
  SymBool isWidened() const;
  void emitWidening();

  KernelEmitter &emitter;
  const MatmulProblem &problem;
  const MatmulSchedule &schedule;
  TileKernel &kernel;
  mlir::Block &body;
  /// Room for one panel, or for two that take turns if panels are copied ahead.
  Matrix copies;
  mlir::Value widened;

  PanelPass pass;
  Matrix current, next;
};

} // namespace rushlight::codegen
