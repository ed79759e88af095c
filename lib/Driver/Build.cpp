#include "Build.h"

#include "Diagnostics.h"
#include "rushlight/Codegen/Passes.h"
#include "rushlight/Driver/Pipeline.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Torch/Reader.h"
#include "rushlight/Torch/TorchDialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace rushlight;
using mlir::func::FuncOp;

/// Empty if the tracer has a default function.
static std::vector<std::string> listRivalFunctions(mlir::ModuleOp module) {
  std::vector<std::string> names;
  if (!torch::findRootObject(module))
    for (FuncOp function : module.getOps<FuncOp>())
      if (function.isPublic() && !function.isExternal() &&
          !function->hasAttr(torch::cutOffAttrName))
        names.push_back(function.getName().str());
  return names.size() > 1 ? names : std::vector<std::string>();
}

/// `ids` for an argument that the text calls `%ids`.
static std::string readName(mlir::BlockArgument argument, llvm::SourceMgr &sources) {
  auto place = argument.getLoc()->findInstanceOf<mlir::FileLineColLoc>();
  if (!place || sources.getNumBuffers() == 0)
    return {};
  const char *start =
      sources.FindLocForLineAndColumn(1, place.getLine(), place.getColumn()).getPointer();
  if (!start || *start != '%')
    return {};
  return llvm::StringRef(start + 1, sources.getMemoryBuffer(1)->getBufferEnd() - start - 1)
      .take_while([](char letter) { return llvm::isAlnum(letter) || letter == '_'; })
      .str();
}

/// By the place of each function, which is all that it keeps through the trace.
using ArgumentNames = llvm::DenseMap<mlir::Location, std::vector<std::string>>;

static ArgumentNames readArgumentNames(mlir::ModuleOp module, llvm::SourceMgr &sources) {
  ArgumentNames names;
  for (FuncOp function : module.getOps<FuncOp>())
    if (!function.isExternal())
      for (mlir::BlockArgument argument : function.getArguments())
        names[function.getLoc()].push_back(readName(argument, sources));
  return names;
}

void rushlight::pointAtOrigins(mlir::ModuleOp module) {
  for (FuncOp function : module.getOps<FuncOp>())
    function.getBody().walk([](mlir::Operation *op) {
      if (auto both = mlir::dyn_cast<mlir::FusedLoc>(op->getLoc()))
        op->setLoc(both.getLocations().back());
    });
}

ProgramFile rushlight::build(const Source &source, const CompileOptions &options,
                             const codegen::Target &target) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::MLIRContext context(registry);
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  std::string errors;
  mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error)
      errors += render(diagnostic, sources);
  });
  auto proceedIf = [&](bool hasSucceeded) {
    if (!hasSucceeded)
      throw Error(llvm::StringRef(errors).rtrim().str());
    if (options.isCancelled && *options.isCancelled)
      fail("the compilation was cancelled");
  };

  mlir::OwningOpRef<mlir::ModuleOp> module = torch::readProgram(
      llvm::MemoryBuffer::getMemBuffer(source.getBytes(), source.name), sources, context,
      {.salvage = options.salvage, .keepResultNames = !options.returns.empty()});
  proceedIf(bool(module));
  ArgumentNames argumentNames = readArgumentNames(*module, sources);
  if (options.pointsAtOrigins)
    pointAtOrigins(*module);

  ProgramFile built{.options = static_cast<const BuildOptions &>(options)};
  PipelineOptions pipeline{
      {options.functions, options.returns, options.inputTypes}, target, options.optimize};
  if (options.functions.empty() && options.returns.empty() && options.takesAllPublicFunctions)
    pipeline.trace.functions = listRivalFunctions(*module);
  pipeline.trace.findWeightType = [&](const std::string &key) {
    return built.options.weightTypes[key] = options.findWeightType(key);
  };
  auto advance = [&](Phase from, Phase to) {
    mlir::PassManager passes(&context);
    // The trace is verified, as programs shape it. Later phases are verified by the tests.
    passes.enableVerifier(to == Phase::Core);
    buildPipeline(passes, pipeline, from, to);
    proceedIf(succeeded(passes.run(*module)));
  };

  advance(Phase::Torch, Phase::Core);
  built.options.functions.clear();
  for (FuncOp function : module->getOps<FuncOp>()) {
    if (function.isPrivate()) // The body of a branch or a loop.
      continue;
    built.options.functions.push_back(function.getName().str());
    // The first argument of a method is not an input.
    std::vector<std::string> names = argumentNames.lookup(function.getLoc());
    if (names.size() == function.getNumArguments() + 1)
      names.erase(names.begin());
    names.resize(function.getNumArguments());
    built.inputNames[function.getName().str()] = std::move(names);
  }
  for (Phase phase = Phase::Core; phase != Phase::LLVM; phase = Phase(int(phase) + 1))
    advance(phase, Phase(int(phase) + 1));
  built.compiled = {codegen::buildPlan(*module), codegen::generateMachineCode(*module)};
  return built;
}
