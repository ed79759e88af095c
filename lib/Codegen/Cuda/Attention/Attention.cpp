#include "Attention.h"

#include "AttentionSchedule.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;

static bool isOrdered(mlir::Operation &op) {
  if (auto store = mlir::dyn_cast<StoreOp>(op))
    return !store.getIndices().empty();
  auto accumulate = mlir::dyn_cast<AccumulateOp>(op);
  return accumulate && accumulate.getRunning();
}

bool ptx::emitAttention(CudaEmitter &emitter) {
  AttentionProblem problem(emitter);
  if (problem.dtype != DType::F32 || llvm::any_of(emitter.getBody(SoftmaxBody), isOrdered))
    return false;
  for (const AttentionSchedule &schedule : chooseAttentionSchedules(problem, emitter))
    emitter.onlyIf(schedule.condition, [&] {
      if (problem.softmax)
        addFlashSteps(emitter, problem, schedule);
      else
        addSweepsStep(emitter, problem, schedule);
    });
  return true;
}
