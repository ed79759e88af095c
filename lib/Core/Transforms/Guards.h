/// A bad index or a division by zero fails a call even if no result depends on it, as in PyTorch.
#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// On a guard that must run whether it is used or not.
constexpr llvm::StringLiteral requiredAttrName = "core.required";

/// Whether `op` is such a guard, or a launch that holds any guard.
bool isRequired(mlir::Operation *op);

} // namespace rushlight::core
