/// The template for attention: two matmuls with a loop over each row between them. The scores exist
/// only in scratch memory, so memory grows with the number of keys and not with its square.
#include "Cpu/Schedules.h"
#include "FlashAttention.h"
#include "KeyParts.h"
#include "RowwiseAttention.h"
#include "StreamedAttention.h"

using namespace rushlight;
using namespace rushlight::codegen;

Workload codegen::emitAttentionKernel(KernelEmitter &emitter) {
  AttentionProblem problem(emitter.kernel, emitter.target);
  std::optional<OnlineSoftmax> softmax = OnlineSoftmax::find(emitter.kernel, problem);
  AttentionStage stage = getStage(emitter.kernel);
  if (stage == AttentionStage::Merge)
    return emitScheduleCases(
        emitter, ScheduleCase{true, "merge-parts",
                              [&] { return emitMergeOfParts(emitter, problem, *softmax); }});

  auto emit = [&](const AttentionSchedule &schedule) {
    switch (schedule.method) {
    case AttentionMethod::Flash:
      return emitFlashAttention(emitter, problem, schedule, *softmax);
    case AttentionMethod::Streamed:
      return emitStreamedAttention(emitter, problem, schedule, *softmax);
    default:
      return emitRowwiseAttention(emitter, problem, schedule);
    }
  };
  std::vector<AttentionSchedule> schedules = chooseAttentionSchedules(
      problem, softmax.has_value(), stage == AttentionStage::Parts, emitter.target);
  std::vector<ScheduleCase> cases;
  for (const AttentionSchedule &schedule : schedules)
    cases.push_back(
        {schedule.condition, toString(schedule, problem), [&] { return emit(schedule); }});
  return emitScheduleCases(emitter, cases);
}
