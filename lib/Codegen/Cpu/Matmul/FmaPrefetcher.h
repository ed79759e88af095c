#pragma once

#include "TileKernel.h"

namespace rushlight::codegen {

/// Spreads a tile's prefetches over the unrolled loop of `FmaTile`. None of them changes a result.
class FmaPrefetcher {
public:
  /// The loop has `iterations` for each run of the tile's depth.
  FmaPrefetcher(KernelEmitter &emitter, const Tile &tile, TileShape shape, int64_t stepDepth,
                int64_t stepsPerIteration, SymInt iterations)
      : emitter(emitter), tile(tile), shape(shape), stepDepth(stepDepth),
        stepsPerIteration(stepsPerIteration), iterations(iterations) {}

  /// Before the loop, fetches the partial sums that the tile will add to.
  void fetchOldSums();
  void beginRun(SymInt number);
  /// Fetches one iteration's share of the next panel and of the list.
  void fetchInIteration(SymInt iteration);
  /// Brings a later step of the tile's own panel into the first-level cache.
  void fetchInStep(const Matrix &panel, SymInt iteration, int64_t offset);
  /// After the loop, fetches what it was too short for.
  void fetchRestOfList();

private:
  void fetchBytes(mlir::Value pointer, SymInt offset, int64_t bytes, int level);
  void fetchNextPanel(SymInt iteration);
  void fetchListed(SymInt first);

  KernelEmitter &emitter;
  const Tile &tile;
  TileShape shape;
  int64_t stepDepth, stepsPerIteration;
  SymInt iterations;
  /// The run that is being emitted, and its share of the next panel.
  SymInt run;
  mlir::Value nextPanel;
};

} // namespace rushlight::codegen
