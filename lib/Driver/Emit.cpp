#include "rushlight/Driver/Emit.h"

#include "Build.h"
#include "rushlight/Driver/Compilation.h"
#include "rushlight/Export/Export.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Torch/Writer.h"

using namespace rushlight;

namespace {
/// A program that has been read, with all the options that apply to it.
struct Opened {
  Opened(const ProgramFile &program, const CompileOptions &given)
      : options(completeOptions(program.options, given)), compilation(options),
        module(compilation.read(program.source, {.salvage = options.salvage,
                                                 .keepResultNames = !options.returns.empty()})) {
    if (options.pointsAtOrigins)
      pointAtOrigins(*module);
  }

  TraceOptions getTraceOptions() const {
    return {options.functions, options.returns, options.inputTypes, options.findWeightType,
            /*takesAllPublic=*/true};
  }

  void run(mlir::ModuleOp target, llvm::function_ref<void(mlir::PassManager &)> addPasses) {
    mlir::PassManager passes(target.getContext());
    addPasses(passes);
    compilation.proceedIf(succeeded(passes.run(target)));
  }

  std::string print(const mlir::OpPrintingFlags &flags = {}) {
    return torch::printProgram(*module, flags) + '\n';
  }

  CompileOptions options;
  Compilation compilation;
  mlir::OwningOpRef<mlir::ModuleOp> module;
};
} // namespace

std::string rushlight::exportProgram(const ProgramFile &program, const CompileOptions &options,
                                     const exporter::ExportOptions &exportOptions,
                                     const WeightHandler &handleWeights) {
  Opened opened(program, options);
  mlir::ModuleOp module = *opened.module;
  opened.run(module, [&](mlir::PassManager &passes) {
    exporter::buildTracePipeline(passes, opened.getTraceOptions(), exportOptions);
  });
  if (WeightSource source = handleWeights ? handleWeights(exporter::listWeights(module)) : nullptr)
    exporter::embedWeights(module, source);
  opened.run(module, [&](mlir::PassManager &passes) {
    exporter::buildLoweringPipeline(passes, exportOptions);
  });
  return opened.print();
}

std::string rushlight::listKernels(const ProgramFile &program, const CompileOptions &options,
                                   bool asAssembly) {
  Opened opened(program, options);
  PipelineOptions pipeline{opened.getTraceOptions(), chooseBackend(opened.options),
                           opened.options.optimize,
                           opened.options.roundsActivations.value_or(false)};
  opened.compilation.advance(*opened.module, pipeline, Phase::Torch, Phase::LLVM);
  return asAssembly ? pipeline.backend->listAssembly(*opened.module)
                    : pipeline.backend->listLLVM(*opened.module);
}

/// Makes the module print so that messages about the new text give the places of the old one, and
/// arguments keep their names.
static void rememberSource(Opened &opened) {
  opened.module->walk([&](mlir::Operation *op) {
    if (auto place = op->getLoc()->findInstanceOf<mlir::FileLineColLoc>())
      op->setLoc(place);
    if (auto function = mlir::dyn_cast<mlir::func::FuncOp>(op); function && !function.isExternal())
      for (mlir::BlockArgument argument : function.getArguments())
        if (std::string name = opened.compilation.readName(argument); !name.empty())
          argument.setLoc(mlir::NameLoc::get(mlir::StringAttr::get(op->getContext(), name)));
  });
}

std::vector<EmbeddedWeight> rushlight::externalizeLiterals(ProgramFile &program,
                                                           const CompileOptions &options) {
  Opened opened(program, options);
  std::vector<EmbeddedWeight> weights = exporter::externalizeLiterals(*opened.module);
  if (weights.empty())
    return weights;
  if (!opened.options.returns.empty())
    fail("moving data out of the text changes the names that --return goes by; make the small "
         "program first, with 'rushlight extract'");
  rememberSource(opened);
  program.source =
      Source::copy(program.source.name + " (without its data)",
                   opened.print(mlir::OpPrintingFlags().enableDebugInfo().printNameLocAsPrefix()));
  program.options.pointsAtOrigins = true;
  program.compiled.reset();
  return weights;
}
