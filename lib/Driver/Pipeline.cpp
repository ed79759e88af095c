#include "rushlight/Driver/Pipeline.h"

#include "rushlight/Codegen/Passes.h"
#include "rushlight/Core/CoreDialect.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Runtime/Cpu/GuardPages.h"
#include "rushlight/Torch/Reader.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

void rushlight::buildPipeline(mlir::OpPassManager &passes, const PipelineOptions &options,
                              Phase from, Phase to) {
  auto phase = [&](Phase output, auto... steps) {
    if (from < output && output <= to)
      (passes.addPass(std::move(steps)), ...);
  };
  phase(Phase::Core, createTracePass(options.trace));
  // Placing comes early: it is what makes the devices' repeated work equal. Ranks must not prune
  // each for itself, and all must note the same usage, to make the same random values.
  phase(Phase::Optimized, createRequireGuardsPass(), createPruneControlPass(),
        createPlacePass(options.placement));
  phase(Phase::Optimized,
        options.optimize && options.placement.rankCount == 1 ? createSimplifyPass()
                                                             : createDropDeadOpsPass(),
        createNoteUsagePass());
  if (options.placement.rankCount > 1)
    phase(Phase::Optimized, createSplitPass(options.placement),
          options.optimize ? createSimplifyPass() : createDropDeadOpsPass());
  if (options.optimize)
    phase(Phase::Optimized, createNarrowPass(), createSplitReductionsPass(), createSimplifyPass(),
          createPackWeightsPass(options.target), createHoistWeightsPass(), createFillBordersPass());
  else
    phase(Phase::Optimized, createHoistWeightsPass(/*withWork=*/false));
  phase(Phase::Kernels, createFusePass(/*merge=*/options.optimize), createInsertCopiesPass(),
        createMergeAxesPass(), createShareKernelsPass());
  phase(Phase::Plan, createPlanMemoryPass(/*usesArena=*/getGuardSide() == GuardSide::None));
  phase(Phase::Loops, createEmitLoopsPass(options.target, options.optimize));
  phase(Phase::LLVM, createLowerToLLVMPass());
}

void rushlight::registerDialects(mlir::DialectRegistry &registry) {
  torch::registerInputDialects(registry);
  registry.insert<CoreDialect>();
  registerTranslations(registry);
}
