#pragma once

#include "Cpu/Prefetch.h"
#include "MatmulFrame.h"
#include "MicroKernel.h"
#include "RowLayout.h"

namespace rushlight::codegen {

/// How a matmul's tiles get at a panel of the right operand: packed at load time, where it lies, or
/// through a copy. While they work on one panel, they fetch the next.
class RightOperand {
public:
  /// One pass of a thread's tiles over a panel.
  struct Pass {
    Point point;
    Panel own, next;
    SymInt tiles;
    /// How many passes of this run came before, and whether `next` is sure to follow.
    SymInt number;
    SymBool isFollowed;
  };

  /// With `isStreamed`, so few tiles read a panel that memory sets the speed.
  RightOperand(KernelEmitter &emitter, int64_t lanes, int64_t panelWidth, int64_t blockDepth,
               bool isStreamed);

  bool isCopied() const { return !isPacked && !inPlace; }

  /// Lets packed halves be widened once for each pass, if a pass may have enough tiles to gain.
  void reserveWideCopy(int64_t mostTiles);

  void beginPass(const Pass &pass);
  /// Sets the tile's panel, and its share of fetching the next.
  void prepareTile(MicroKernel::Tile &tile, SymInt number, PrefetchList &wanted);
  void finishTile(SymInt number);

private:
  mlir::Value getPacked(const Panel &panel);
  Matrix getCopy(SymInt passNumber);
  SymBool isWidened() const;
  void emitWidening();

  KernelEmitter &emitter;
  mlir::Block &body;
  DType dtype;
  int64_t lanes, panelWidth, blockDepth;
  bool isPacked;
  std::optional<RowLayout> inPlace;
  /// Whether each tile copies its share of the next panel as soon as it has fetched it. Rows that
  /// lie far apart share few sets of the cache, so a whole panel of them would evict itself.
  bool copiesAhead = false;
  Matrix copies;
  mlir::Value wideCopy;

  Pass pass;
  mlir::Value current, upcoming;
};

} // namespace rushlight::codegen
