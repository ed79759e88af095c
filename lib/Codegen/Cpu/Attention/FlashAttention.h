/// Attention with an online softmax, which needs the scores of only one block of keys at a time.
///
/// A work item is a block of one head's queries, which lie in the lanes of one or two vectors. So
/// it computes the transposes, `keys * queries` and `values * weights`. The softmax then never
/// combines lanes, and the keys and values are broadcast from their rows and need no panels. Only
/// the queries and the result are transposed, once for each item.
///
/// A thread copies one block of keys and values at a time, as f32, for a group of its items. Blocks
/// lie at fixed positions, so a query's bits do not depend on which others are beside it.
#pragma once

#include "AttentionSchedule.h"
#include "OnlineSoftmax.h"

namespace rushlight::codegen {

Workload emitFlashAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                            const AttentionSchedule &schedule, const OnlineSoftmax &softmax);

} // namespace rushlight::codegen
