#include "rushlight/Driver/Compile.h"

#include "rushlight/Codegen/Passes.h"
#include "rushlight/Driver/Pipeline.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Torch/Reader.h"

#include "llvm/Support/MemoryBuffer.h"

using namespace rushlight;

static std::unique_ptr<llvm::MemoryBuffer> readFile(const std::string &path) {
  llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> file =
      llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!file)
    fail("cannot read '{}': {}", path, file.getError().message());
  return std::move(*file);
}

/// Exports hold lines of megabytes, so only the neighbourhood of the place is quoted.
static std::string quote(const llvm::SourceMgr &sources, mlir::FileLineColLoc place) {
  constexpr size_t mostColumns = 200;
  for (unsigned id = sources.getNumBuffers(); id > 0; --id) {
    const llvm::MemoryBuffer &file = *sources.getMemoryBuffer(id);
    const char *start = sources.getBufferInfo(id).getPointerForLineNumber(place.getLine());
    if (file.getBufferIdentifier() != place.getFilename() || !start || place.getLine() == 0)
      continue;
    llvm::StringRef line = llvm::StringRef(start, file.getBufferEnd() - start).split('\n').first;
    size_t skipped = place.getColumn() > mostColumns ? place.getColumn() - mostColumns / 2 : 0;
    std::string text = line.substr(skipped, mostColumns).trim().str();
    llvm::erase_if(text, std::not_fn(llvm::isPrint));
    return format("    {}{}{}\n", skipped ? "... " : "", text,
                  line.size() > skipped + mostColumns ? " ..." : "");
  }
  return {};
}

static std::string render(const mlir::Diagnostic &diagnostic, const llvm::SourceMgr &sources) {
  std::vector<mlir::FileLineColLoc> places;
  diagnostic.getLocation()->walk([&](mlir::Location location) {
    if (auto place = mlir::dyn_cast<mlir::FileLineColLoc>(location))
      places.push_back(place);
    return mlir::WalkResult::advance();
  });
  auto prefix = [](mlir::FileLineColLoc place) {
    return format("{}:{}:{}: ", place.getFilename().str(), place.getLine(), place.getColumn());
  };
  bool isNote = diagnostic.getSeverity() == mlir::DiagnosticSeverity::Note;
  std::string text = format("{}{}: {}\n", places.empty() ? "" : prefix(places[0]),
                            isNote ? "note" : "error", diagnostic.str());
  if (!isNote && !places.empty())
    text += quote(sources, places[0]);
  if (!isNote && places.size() > 1)
    text += prefix(places[1]) + "note: exported from here\n";
  for (const mlir::Diagnostic &note : diagnostic.getNotes())
    text += render(note, sources);
  return text;
}

CompiledProgram rushlight::compileFile(const std::string &path, const CompileOptions &options) {
  PipelineOptions pipeline{
      {options.functions, options.returns, options.inputTypes, options.findWeightType},
      codegen::Target::get(options.cpu),
      options.optimize};
  pipeline.target.requireRunnableHere();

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

  mlir::OwningOpRef<mlir::ModuleOp> module =
      torch::readProgram(readFile(path), sources, context,
                         {.salvage = options.salvage, .keepResultNames = !options.returns.empty()});
  auto advance = [&](Phase from, Phase to) {
    mlir::PassManager passes(&context);
    // The trace is verified, as programs shape it. Later phases are verified by the tests.
    passes.enableVerifier(to == Phase::Core);
    buildPipeline(passes, pipeline, from, to);
    if (!module || failed(passes.run(*module)))
      throw Error(llvm::StringRef(errors).rtrim().str());
  };
  advance(Phase::Torch, Phase::Core);
  advance(Phase::Core, Phase::LLVM);
  return {codegen::buildPlan(*module), codegen::generateMachineCode(*module)};
}
