/// The export pipelines, and the names that torch-mlir has for them.
#include "Common/SourceOps.h"
#include "Passes.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Support/Error.h"

#include "mlir/Pass/PassRegistry.h"

using namespace rushlight;
using namespace rushlight::exporter;

void exporter::buildTracePipeline(mlir::OpPassManager &passes, TraceOptions trace,
                                  const ExportOptions &options) {
  trace.takesAllPublic = true;
  // These dialects take the primitive for a convolution, and find pools among the others.
  bool takesPrimitives = isPure(options.dialect);
  if (takesPrimitives)
    passes.addPass(createMarkSourceOpsPass());
  else
    trace.keeps = [options](std::string_view name) { return chooseKeeping(options, name); };
  passes.addPass(createTracePass(std::move(trace)));
  // Ops are kept first: simplifying would let users reach past the results of their primitives.
  passes.addPass(createKeepOpsPass(options));
  passes.addPass(core::createPlacePass());
  passes.addPass(core::createPruneControlPass());
  if (!takesPrimitives)
    passes.addPass(core::createExpandConvolutionsPass());
  passes.addPass(core::createSimplifyPass());
}

void exporter::buildLoweringPipeline(mlir::OpPassManager &passes, const ExportOptions &options) {
  if (options.dialect == Dialect::StableHLO)
    return addStableHLOPasses(passes, options);
  if (options.dialect == Dialect::Tosa)
    return addTosaPasses(passes, options);
  passes.addPass(createExpandPass(options.dialect));
  passes.addPass(core::createSimplifyPass());
  passes.addPass(options.dialect == Dialect::Torch
                     ? createLowerToTorchPass(options.appendsWeights)
                     : createLowerToLinalgPass(options.appendsWeights));
}

namespace {
using llvm::cl::desc;
using llvm::cl::init;

enum class WeightPlace { Keys, Arguments };

/// torch-mlir's options for all its pipelines, and two of our own.
struct Flags : mlir::PassPipelineOptions<Flags> {
  ListOption<std::string> legalOps{*this, "backend-legal-ops", desc("The ops that stay whole")};
  Option<bool> decomposes{*this, "decompose-complex-ops", init(true),
                          desc("False keeps every op whole")};
  Option<std::string> library{*this, "extra-library", desc("Must be empty")};
  Option<bool> allowsNonFinites{*this, "allow-non-finites", init(true), desc("Must be true")};
  Option<int> iterations{*this, "max-iterations", desc("Has no effect: one trace is enough")};
  Option<bool> refines{*this, "shape-dtype-refine",
                       desc("Has no effect: types are always inferred")};
  Option<bool> optimizes{*this, "optimize", desc("Has no effect")};
  Option<bool> isStatic{*this, "enable-static-shape",
                        desc("Has no effect: known sizes are static")};
  Option<bool> narrowsIndices{*this, "enable-i32-index", desc("Has no effect")};
  Option<bool> isComplete{*this, "require-full-tosa-conversion",
                          desc("Has no effect: no Torch op is ever left")};
  ListOption<std::string> enabledPatterns{*this, "enabled-patterns", desc("Must be empty")};
  ListOption<std::string> disabledPatterns{*this, "disabled-patterns", desc("Must be empty")};

  ListOption<std::string> functions{*this, "function", desc("Default: all public functions")};
  Option<WeightPlace> weights{
      *this, "weights", init(WeightPlace::Keys), desc("Where weights and states go"),
      llvm::cl::values(clEnumValN(WeightPlace::Keys, "external", "weights keep their keys"),
                       clEnumValN(WeightPlace::Arguments, "arguments", "both are appended"))};
};
} // namespace

/// MLIR gives the builder of a pipeline no way to fail, so a pass does.
static void addRefusal(mlir::OpPassManager &passes, const char *cause) {
  passes.addPass(
      core::makePass("rushlight-refuse", "", [cause](mlir::ModuleOp) { throw Error(cause); }));
}

static void addPipeline(mlir::OpPassManager &passes, const Flags &flags, Dialect dialect) {
  if (!flags.library.empty())
    return addRefusal(passes,
                      "extra-library is not supported; name each custom op in "
                      "backend-legal-ops, and it keeps the types that the program declares");
  if (!flags.allowsNonFinites)
    return addRefusal(passes,
                      "allow-non-finites=false is not supported, as it would change results");
  if (!flags.enabledPatterns.empty() || !flags.disabledPatterns.empty())
    return addRefusal(passes, "enabled-patterns and disabled-patterns are not supported: they name "
                              "torch-mlir's patterns, and Rushlight converts every op");
  ExportOptions options{dialect, flags.weights == WeightPlace::Arguments};
  if (dialect == Dialect::Torch) {
    options.legalOps.assign(flags.legalOps.begin(), flags.legalOps.end());
    options.decomposes = flags.decomposes;
  }
  buildTracePipeline(passes, {{flags.functions.begin(), flags.functions.end()}}, options);
  buildLoweringPipeline(passes, options);
}

void exporter::registerPipelines() {
  auto add = [](llvm::StringRef name, llvm::StringRef description, Dialect dialect) {
    mlir::PassPipelineRegistration<Flags>(
        name, description, [dialect](mlir::OpPassManager &passes, const Flags &flags) {
          addPipeline(passes, flags, dialect);
        });
  };
  for (llvm::StringRef name :
       {"torchscript-module-to-torch-backend-pipeline", "torch-function-to-torch-backend-pipeline",
        "torchdynamo-export-to-torch-backend-pipeline", "torch-onnx-to-torch-backend-pipeline"})
    add(name, "Lower any program to torch-mlir's backend contract", Dialect::Torch);
  add("torch-backend-to-linalg-on-tensors-backend-pipeline",
      "Lower any program to Linalg on tensors", Dialect::Linalg);
  for (llvm::StringRef name :
       {"torch-backend-to-stablehlo-backend-pipeline", "torch-backend-to-mhlo-backend-pipeline"})
    add(name, "Lower any program to StableHLO", Dialect::StableHLO);
  add("torch-backend-to-tosa-backend-pipeline", "Lower any program to TOSA", Dialect::Tosa);
  // torch_mlir.fx runs this pass of torch-mlir's before its pipeline.
  mlir::registerPassPipeline(
      "torch-match-quantized-custom-ops",
      "Do nothing: the pipelines take quantised ops as they are",
      [](mlir::OpPassManager &, llvm::StringRef flags, auto reject) {
        return flags.empty() ? mlir::success() : reject("this pass has no options");
      },
      [](auto) {});
  mlir::registerPass(createModernizePass);
}
