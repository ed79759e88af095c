/// What recurrent layers share.
#pragma once

#include "rushlight/Ops/Define.h"
#include "rushlight/Ops/Loops.h"

namespace rushlight::ops {

/// Advances `states` by `step`, which is given the times up to `count` in turn. For each of the
/// first `recorded` states, gives its values at all times along a new first axis. A short sequence
/// of known length is unrolled, and any other makes a loop.
Tensors runSequence(SymInt count, Tensors &states, size_t recorded, bool isReversed,
                    const LoopStep &step);

} // namespace rushlight::ops
