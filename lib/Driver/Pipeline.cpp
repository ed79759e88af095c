#include "rushlight/Driver/Pipeline.h"

#include "rushlight/Codegen/Passes.h"
#include "rushlight/Core/CoreDialect.h"
#include "rushlight/Core/Passes.h"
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
  // Partitioning comes first: it is what makes the devices' repeated work equal.
  phase(Phase::Optimized, createPartitionPass(), createPruneControlPass());
  if (options.optimize)
    phase(Phase::Optimized, createSimplifyPass(), createNoteUsagePass(), createNarrowPass(),
          createSplitReductionsPass(), createFoldScalesPass(), createSimplifyPass(),
          createPackWeightsPass(options.target), createHoistWeightsPass(), createFillBordersPass());
  else
    phase(Phase::Optimized, createDropDeadOpsPass(), createNoteUsagePass(),
          createHoistWeightsPass(/*withWork=*/false));
  phase(Phase::Kernels, createFusePass(/*merge=*/options.optimize), createInsertCopiesPass(),
        createMergeAxesPass(), createShareKernelsPass());
  phase(Phase::Plan, createPlanMemoryPass());
  phase(Phase::Loops, createEmitLoopsPass(options.target, options.optimize));
  phase(Phase::LLVM, createLowerToLLVMPass());
}

void rushlight::registerDialects(mlir::DialectRegistry &registry) {
  torch::registerInputDialects(registry);
  registry.insert<CoreDialect>();
  registerTranslations(registry);
}
