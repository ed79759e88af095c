/// Attention for a few queries, as in a decoding step, where memory sets the speed. Keys and values
/// are read once for all the heads that share them, where they lie, and are fetched a block ahead.
///
/// A work item is a block of rows with one part of the keys; see KeyParts.h. Keys that are blank
/// are not read, and those at the ends of a row cost nothing if they all have the same score.
#pragma once

#include "AttentionSchedule.h"
#include "OnlineSoftmax.h"

namespace rushlight::codegen {

Workload emitStreamedAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                               const AttentionSchedule &schedule, const OnlineSoftmax &softmax);

} // namespace rushlight::codegen
