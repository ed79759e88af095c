/// Attention by whole rows of scores, which serves any loop over a row.
///
/// A work item is a block of query rows, and heads that share their keys and values count as
/// further rows. The loop turns each row of scores into probabilities where it lies.
#pragma once

#include "AttentionSchedule.h"

namespace rushlight::codegen {

Workload emitRowwiseAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                              const AttentionSchedule &schedule);

} // namespace rushlight::codegen
