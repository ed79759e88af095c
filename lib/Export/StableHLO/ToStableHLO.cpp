#include "Passes.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Support/Error.h"

using namespace rushlight;

void exporter::addStableHLOPasses(mlir::OpPassManager &passes, const ExportOptions &) {
  passes.addPass(core::makePass("rushlight-lower-to-stablehlo", "", [](mlir::ModuleOp) {
    fail(ErrorKind::Unsupported, "this export is not written yet");
  }));
}
