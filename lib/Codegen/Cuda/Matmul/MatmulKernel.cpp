#include "Common/Rewrite/PanelLayout.h"
#include "Methods.h"
#include "Templates.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;

namespace {
enum MatmulBody : size_t { LeftBody, RightBody, EpilogueBody };
} // namespace

void ptx::emitMatmulSteps(CudaEmitter &emitter, MatmulProblem problem) {
  if (hasFewColumns(problem))
    problem = problem.transpose();
  llvm::SmallVector<MatmulSchedule, 3> schedules = chooseSchedules(emitter, problem);
  SymInt parts = 1;
  for (const MatmulSchedule &schedule : schedules)
    parts = max(parts, schedule.condition.asInt() * schedule.parts);
  ResultWriter writer(emitter, problem, parts);
  SymBool yieldsToCublas = addCublasSteps(emitter, problem);
  for (const MatmulSchedule &schedule : schedules)
    emitter.onlyIf(schedule.condition, [&] {
      Grid grid{.description = toString(schedule), .yieldsToCublas = yieldsToCublas};
      std::visit(
          [&](const auto &own) {
            addMatmulStep(emitter, problem, own, schedule.parts, writer, grid);
          },
          schedule.method);
    });
  writer.addLastStep(yieldsToCublas);
}

static MatmulProblem describeMatmul(CudaEmitter &emitter) {
  core::KernelOp kernel = emitter.kernel;
  Shape variables = kernel.getParallelVariables(), extents = kernel.getParallel();
  MatrixAxis rows{{variables.end()[-2]}, {extents.end()[-2]}};
  MatrixAxis columns{{variables.back()}, {extents.back()}}, weightColumns = columns;
  MatrixAxis depth{kernel.getInnerVariables(), kernel.getInner()};
  variables.resize(variables.size() - 2);
  extents.resize(extents.size() - 2);
  weightColumns.isPadded = PanelLayout::of(kernel).width > 0;
  auto layout = mlir::dyn_cast_if_present<mlir::DictionaryAttr>(kernel.getLayoutAttr());
  return {.batch = MatrixAxis::join(MatrixAxis{variables, extents}),
          .left = {&emitter.getBody(LeftBody), rows, depth},
          .right = {&emitter.getBody(RightBody), weightColumns, depth},
          .result = {&emitter.getBody(EpilogueBody), rows, columns},
          .sumType = emitter.getYieldedType(LeftBody),
          .allowsTf32 = emitter.gpu.allowsTf32,
          .mayRoundLeft = layout && layout.contains(mayRoundKey)};
}

/// Whether a thread for each result, with a loop of its own, does as well as any schedule.
static bool isTiny(const MatmulProblem &problem) {
  constexpr int64_t maxShallowDepth = 4, maxResults = 64, maxDepth = 64;
  SymInt depth = problem.getDepth(), results = problem.getRows() * problem.getColumns();
  return (depth <= maxShallowDepth).isTrue() || results == 0 ||
         (results <= maxResults && depth <= maxDepth).isTrue();
}

bool ptx::emitMatmulKernel(CudaEmitter &emitter) {
  if (!isTunedSumType(emitter.getYieldedType(LeftBody)))
    return false;
  MatmulProblem problem = describeMatmul(emitter);
  if (isTiny(problem) && !problem.right.rows.isPadded)
    return false;
  emitMatmulSteps(emitter, problem);
  return true;
}
