/// Which tiles of keys streamed attention must go through.
#pragma once

#include "AttentionSchedule.h"
#include "OnlineSoftmax.h"

namespace rushlight::codegen {

/// The keys before these tiles are *idle*: they are blank and have one score, so they can be taken
/// in one step. So are those after them.
struct LiveTiles {
  SymInt first, end;
};

/// For all rows that have the keys at `batch`. It searches by bisection.
LiveTiles findLiveTiles(KernelEmitter &emitter, const AttentionProblem &problem,
                        const OnlineSoftmax &softmax, const Point &batch);

/// The keys of the tiles in [first, end).
Span getKeysOfTiles(const AttentionProblem &problem, SymInt first, SymInt end);

} // namespace rushlight::codegen
