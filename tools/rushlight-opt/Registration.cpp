#include "Registration.h"

#include "rushlight/Core/CoreDialect.h"
#include "rushlight/Torch/Reader.h"
#include "rushlight/Trace/Trace.h"

#include <mlir/Transforms/Passes.h>

void rushlight::registerDialectsAndPasses(mlir::DialectRegistry &registry) {
  torch::registerInputDialects(registry);
  registry.insert<core::CoreDialect>();

  mlir::registerTransformsPasses();
  mlir::registerPass([] { return createTracePass(); });
}
