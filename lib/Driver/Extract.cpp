#include "rushlight/Driver/Extract.h"

#include "rushlight/Driver/Compilation.h"
#include "rushlight/Onnx/Model.h"
#include "rushlight/Onnx/Reader.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Support/Printable.h"
#include "rushlight/Torch/Writer.h"
#include "rushlight/Trace/Debug.h"

using namespace rushlight;

/// Reads and traces the text as its user will, so that a faulty extract is never handed out.
static void checkExtract(const std::string &text, const Extraction &extraction,
                         const CompileOptions &original) {
  CompileOptions options;
  options.findWeightType = original.findWeightType;
  options.remark = [](const std::string &) {};
  if (!extraction.function.empty())
    options.functions = {extraction.function};
  Source source = Source::copy("<extract>", text);
  try {
    Compilation compilation(options);
    mlir::OwningOpRef<mlir::ModuleOp> module = compilation.read(source, {});
    if (!extraction.fails)
      compilation.advance(*module, {getTraceOptions(options)}, Phase::Torch, Phase::Core);
  } catch (Error &error) {
    reword(error, format("{}\nrushlight: note: so the extracted program would not stand alone; use "
                         "--return with the whole one",
                         error.what()));
    throw;
  }
}

ExtractedProgram rushlight::extractProgram(const ProgramFile &program,
                                           const CompileOptions &given) {
  CompileOptions options = completeOptions(program.options, given);
  Compilation compilation(options);
  mlir::OwningOpRef<mlir::ModuleOp> module =
      compilation.read(program.source, {.salvage = options.salvage, .keepResultNames = true});
  std::optional<Extraction> extraction = extractValues(*module, getTraceOptions(options));
  compilation.proceedIf(extraction.has_value());

  if (onnx::isModel(program.source))
    onnx::embedWeights(*module, program.weights);

  ExtractedProgram extracted;
  if (extraction->fails)
    extracted.notes.emplace_back("the op that gives the value fails, here as in the original");
  if (!extraction->function.empty())
    extracted.notes.push_back(format("run it with --function={}", extraction->function));
  llvm::raw_string_ostream text(extracted.text);
  text << "// Returns " << makePrintable(join(options.returns, ", "))
       << " of a larger program, from the same inputs and weights.\n";
  text << torch::printProgram(*module);
  checkExtract(extracted.text, *extraction, options);
  return extracted;
}
