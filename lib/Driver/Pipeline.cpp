#include "rushlight/Driver/Pipeline.h"

#include "rushlight/Codegen/Cpu/CpuBackend.h"
#include "rushlight/Codegen/Cuda/CudaBackend.h"
#include "rushlight/Core/CoreDialect.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Formats/ProgramFile.h"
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
  if (to <= Phase::Core)
    return;
  const Backend &backend = *options.backend;
  Limits limits = backend.getLimits();
  // Placing comes early: it is what makes the devices' repeated work equal. Ranks must not prune
  // each for itself, and all must note the same usage, to make the same random values.
  phase(Phase::Optimized, createRequireGuardsPass(), createPruneControlPass(),
        createPlacePass(options.placement));
  phase(Phase::Optimized,
        options.optimize && options.placement.rankCount == 1 ? createSimplifyPass(limits)
                                                             : createDropDeadOpsPass(),
        createNoteUsagePass());
  if (options.placement.rankCount > 1)
    phase(Phase::Optimized, createSplitPass(options.placement),
          options.optimize ? createSimplifyPass(limits) : createDropDeadOpsPass());
  if (options.optimize)
    phase(Phase::Optimized, createUnjoinWeightsPass(limits));
  // Even -O0 needs this, as a copy of an expert's weights for each token would not fit in memory.
  phase(Phase::Optimized, createGroupMatmulsPass());
  if (options.optimize)
    phase(Phase::Optimized, createIntegerProductsPass(), createSimplifyQuantizationPass(limits),
          backend.createLoweringPass(), createGatherQuantizedPass(),
          createAvoidConcatenationsPass(), createNarrowPass(), createSplitReductionsPass(limits),
          createSimplifyPass(limits), createRecognizeQuantizedPass(options.roundsActivations),
          backend.createPackingPass(), createHoistWeightsPass(), createFillBordersPass());
  else
    phase(Phase::Optimized, createExpandConvolutionsPass(),
          createHoistWeightsPass(/*withWork=*/false));
  phase(Phase::Kernels, createFusePass(limits, /*merge=*/options.optimize),
        backend.createSplittingPass(), createInsertCopiesPass(), createMergeAxesPass(),
        createShareKernelsPass());
  if (options.optimize)
    phase(Phase::Plan, createMergeSiblingsPass(limits));
  phase(Phase::Plan, createPlanMemoryPass(limits, /*usesArena=*/getGuardSide() == GuardSide::None));
  phase(Phase::Loops, backend.createEmissionPass(options.optimize));
  phase(Phase::LLVM, backend.createLLVMLoweringPass());
}

std::shared_ptr<const Backend> rushlight::chooseBackend(const BuildOptions &options) {
  if (!options.gpu.empty())
    return createCudaBackend(options.gpu, options.allowsTf32.value_or(false));
  return createCpuBackend(options.cpu);
}

void rushlight::registerDialects(mlir::DialectRegistry &registry) {
  torch::registerInputDialects(registry);
  registry.insert<CoreDialect>();
  registerTranslations(registry);
}
