#include "Registration.h"

#include "rushlight/Torch/Reader.h"

#include <mlir/Transforms/Passes.h>

void rushlight::registerDialectsAndPasses(mlir::DialectRegistry &registry) {
  torch::registerInputDialects(registry);

  mlir::registerTransformsPasses();
}
