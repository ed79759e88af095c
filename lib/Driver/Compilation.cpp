#include "rushlight/Driver/Compilation.h"

#include "Diagnostics.h"
#include "rushlight/Core/ErrorKinds.h"
#include "rushlight/Onnx/Model.h"
#include "rushlight/Onnx/Reader.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"
#include "rushlight/Support/Printable.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace rushlight;

TraceOptions rushlight::getTraceOptions(const CompileOptions &options) {
  return {options.functions, options.returns, options.inputTypes, options.findWeightType};
}

Compilation::Compilation(const CompileOptions &options)
    : options(options), threads(options.threads > 0 ? options.threads : getDefaultThreadCount()),
      handler(&context, [this](mlir::Diagnostic &diagnostic) { handle(diagnostic); }) {
  if (threads.getMaxConcurrency() > 1)
    context.setThreadPool(threads);
  mlir::DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
}

void Compilation::handle(mlir::Diagnostic &diagnostic) {
  if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Remark)
    options.remark(render(diagnostic, sources));
  if (diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error)
    return;
  if (ErrorKind kind = getErrorKind(diagnostic); errors.empty() || kind == ErrorKind::Internal)
    errorKind = kind;
  errors.push_back(describe(diagnostic, sources));
}

void Compilation::proceedIf(bool hasSucceeded) {
  if (!hasSucceeded) {
    std::string text;
    for (const Diagnostic &error : errors)
      text += error.text;
    throw DiagnosticError(errorKind, llvm::StringRef(text).rtrim().str(),
                          std::exchange(errors, {}));
  }
  if (options.isCancelled && *options.isCancelled)
    fail("the compilation was cancelled");
}

mlir::OwningOpRef<mlir::ModuleOp> Compilation::read(const Source &source,
                                                    torch::ReadOptions readOptions) {
  readOptions.moduleNumber = options.moduleNumber;
  if (onnx::isModel(source) && options.moduleNumber > 1)
    fail("--nth-module: an ONNX file holds one program");
  mlir::OwningOpRef<mlir::ModuleOp> module =
      onnx::isModel(source)
          ? onnx::readModel(source, context, readOptions.keepResultNames, options.inputTypes)
          : torch::readProgram(llvm::MemoryBuffer::getMemBuffer(source.getBytes(), source.name),
                               sources, context, readOptions);
  proceedIf(bool(module));
  if (sources.getNumBuffers() > 0)
    if (std::string lowered = torch::explainLoweredText(sources.getMemoryBuffer(1)->getBuffer());
        !lowered.empty())
      options.remark(format("{}: note: {}\n", source.name, lowered));
  return module;
}

void Compilation::advance(mlir::ModuleOp module, const PipelineOptions &pipeline, Phase from,
                          Phase to) {
  mlir::PassManager passes(&context);
  // The trace is verified, as programs shape it. Later phases are verified by the tests.
  passes.enableVerifier(to == Phase::Core);
  buildPipeline(passes, pipeline, from, to);
  proceedIf(succeeded(passes.run(module)));
}

std::string Compilation::readName(mlir::BlockArgument argument) {
  if (llvm::StringRef name = onnx::getInputName(argument); !name.empty())
    return name.str();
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
