/// The templates for attention. Its scores exist only in registers.
#pragma once

#include "Cuda/CudaEmitter.h"

namespace rushlight::codegen::ptx {

struct AttentionProblem;
struct AttentionSchedule;

/// Declines f64, and a loop over a row whose keys must come in order.
bool emitAttention(CudaEmitter &emitter);

/// For an online softmax: one pass over the keys.
void addFlashSteps(CudaEmitter &emitter, const AttentionProblem &problem,
                   const AttentionSchedule &schedule);

/// For any other loop over a row. It computes the scores again for each reduction that needs an
/// earlier one, and once more for the weights.
void addSweepsStep(CudaEmitter &emitter, const AttentionProblem &problem,
                   const AttentionSchedule &schedule);

} // namespace rushlight::codegen::ptx
