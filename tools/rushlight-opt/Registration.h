#pragma once

#include <mlir/IR/DialectRegistry.h>

namespace rushlight {

/// Makes known every dialect that rushlight-opt reads and every pass that it runs.
void registerDialectsAndPasses(mlir::DialectRegistry &registry);

} // namespace rushlight
