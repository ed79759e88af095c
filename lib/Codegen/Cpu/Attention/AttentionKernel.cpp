/// The template for attention: two matmuls with a loop over each row between them. The scores exist
/// only in scratch memory, so memory grows with the number of keys and not with its square.
#include "Cpu/Schedules.h"
#include "FlashAttention.h"
#include "RowwiseAttention.h"

using namespace rushlight;
using namespace rushlight::codegen;

Workload codegen::emitAttentionKernel(KernelEmitter &emitter) {
  AttentionProblem problem(emitter);
  std::optional<OnlineSoftmax> softmax = OnlineSoftmax::find(emitter, problem);
  std::vector<AttentionSchedule> schedules =
      chooseAttentionSchedules(problem, softmax.has_value(), emitter.target);
  std::vector<ScheduleCase> cases;
  for (const AttentionSchedule &schedule : schedules)
    cases.push_back({schedule.condition, toString(schedule, problem), [&] {
                       return schedule.method == AttentionMethod::Flash
                                  ? emitFlashAttention(emitter, problem, schedule, *softmax)
                                  : emitRowwiseAttention(emitter, problem, schedule);
                     }});
  return emitScheduleCases(emitter, cases);
}
