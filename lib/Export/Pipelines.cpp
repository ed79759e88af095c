/// The export pipelines, and the names that torch-mlir has for them.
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
  trace.keeps = [options](std::string_view name) { return chooseKeeping(options, name); };
  passes.addPass(createTracePass(std::move(trace)));
  // Ops are kept first: simplifying would let users reach past the results of their primitives.
  passes.addPass(createKeepOpsPass(options));
  passes.addPass(core::createPlacePass());
  passes.addPass(core::createPruneControlPass());
  passes.addPass(core::createExpandConvolutionsPass());
  passes.addPass(core::createSimplifyPass());
}

void exporter::buildLoweringPipeline(mlir::OpPassManager &passes, const ExportOptions &options) {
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

  ListOption<std::string> functions{*this, "function", desc("Default: all public functions")};
  Option<WeightPlace> weights{
      *this, "weights", init(WeightPlace::Keys), desc("Where weights and states go"),
      llvm::cl::values(clEnumValN(WeightPlace::Keys, "external", "weights keep their keys"),
                       clEnumValN(WeightPlace::Arguments, "arguments", "both are appended"))};
};
} // namespace

/// MLIR gives the builder of a pipeline no way to fail, so a pass does.
static void refuse(mlir::OpPassManager &passes,
                   std::function<std::string(mlir::ModuleOp)> explain) {
  passes.addPass(
      core::makePass("rushlight-refuse", "", [explain = std::move(explain)](mlir::ModuleOp module) {
        throw Error(explain(module));
      }));
}

static void addPipeline(mlir::OpPassManager &passes, const Flags &flags, Dialect dialect) {
  if (!flags.library.empty())
    return refuse(passes, [](mlir::ModuleOp) {
      return "extra-library is not supported; name each custom op in backend-legal-ops, and it "
             "keeps the types that the program declares";
    });
  if (!flags.allowsNonFinites)
    return refuse(passes, [](mlir::ModuleOp) {
      return "allow-non-finites=false is not supported, as it would change results";
    });
  ExportOptions options{dialect, flags.weights == WeightPlace::Arguments};
  if (dialect == Dialect::Torch) {
    options.legalOps.assign(flags.legalOps.begin(), flags.legalOps.end());
    options.decomposes = flags.decomposes;
  }
  buildTracePipeline(passes, {{flags.functions.begin(), flags.functions.end()}}, options);
  buildLoweringPipeline(passes, options);
}

static std::string quoteForShell(llvm::StringRef word) {
  llvm::SmallVector<llvm::StringRef> pieces;
  word.split(pieces, '\'');
  return "'" + llvm::join(pieces, "'\\''") + "'";
}

/// `name` is a pipeline that only torch-mlir has, and `current` what it is called today.
static void registerReferral(llvm::StringRef name, llvm::StringRef current) {
  auto build = [current](mlir::OpPassManager &passes, llvm::StringRef flags, auto) {
    std::string pipeline =
        format("builtin.module({}{})", current.str(), flags.empty() ? "" : "{" + flags.str() + "}");
    refuse(passes, [pipeline](mlir::ModuleOp module) {
      auto place = module.getLoc()->findInstanceOf<mlir::FileLineColLoc>();
      bool isFile = place && place.getFilename() != "<stdin>";
      return format(
          "Rushlight has no TOSA or StableHLO output. torch-mlir continues from its "
          "backend contract:\n  rushlight-opt {} --torch-function-to-torch-backend-pipeline"
          " | torch-mlir-opt -pass-pipeline={}\n",
          isFile ? quoteForShell(place.getFilename()) : "-", quoteForShell(pipeline));
    });
    return mlir::success();
  };
  mlir::registerPassPipeline(name, "Print the torch-mlir command that continues from our output",
                             build, [](auto) {});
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
        "torchdynamo-export-to-torch-backend-pipeline"})
    add(name, "Lower any program to torch-mlir's backend contract", Dialect::Torch);
  add("torch-backend-to-linalg-on-tensors-backend-pipeline",
      "Lower any program to Linalg on tensors", Dialect::Linalg);

  constexpr llvm::StringLiteral tosa = "torch-backend-to-tosa-backend-pipeline",
                                stablehlo = "torch-backend-to-stablehlo-backend-pipeline";
  registerReferral(tosa, tosa);
  registerReferral(stablehlo, stablehlo);
  registerReferral("torch-backend-to-mhlo-backend-pipeline", stablehlo);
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
