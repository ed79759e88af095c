#include "Fuzzing.h"
#include "rushlight/Onnx/Model.h"
#include "rushlight/Onnx/Reader.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"

using namespace rushlight;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) try {
  ProgramFile program{Source::copy("fuzzed", {data, size})};
  WeightStore given;
  // As from a pipe, so that no other file is read.
  onnx::openModel(program, "-", given);
  for (const EmbeddedWeight &weight : program.weights)
    test::loadWhole(weight.tensor);

  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  bool hasError = false;
  mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &) { hasError = true; });
  auto module = onnx::readModel(program.source, context, /*keepResultNames=*/size % 2 == 0);
  // The compiler takes the module unverified, and a refusal must name its cause.
  if (module ? failed(mlir::verify(*module)) : !hasError)
    std::abort();
  return 0;
} catch (const Error &) {
  return 0;
}
