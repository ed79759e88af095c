#include "rushlight/Torch/Reader.h"

#include "mlir/IR/Diagnostics.h"

using namespace rushlight;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  llvm::StringRef text(data, size);
  // Bytecode has a reader of its own, which is MLIR's.
  if (text.starts_with("ML\xefR"))
    return -1;
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  bool hasError = false;
  mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
    hasError |= diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error;
  });
  llvm::SourceMgr sources;
  auto module = torch::readProgram(llvm::MemoryBuffer::getMemBufferCopy(text), sources, context,
                                   {.salvage = size % 2 == 0, .keepResultNames = size % 4 < 2});
  // A refusal must name its cause.
  if (!module && !hasError)
    std::abort();
  return 0;
}
