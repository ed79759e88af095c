/// A bad index or a division by zero fails a call even if no result depends on it, as in PyTorch.
#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// On a guard that must run whether it is used or not.
constexpr llvm::StringLiteral requiredAttrName = "core.required";

/// Whether `op` is such a guard, or a launch that holds any guard.
bool isRequired(mlir::Operation *op);

/// Makes a guard of i64 check one index of each row, and leaves its readers a select, which each
/// can compute again. Returns the selects that it adds.
llvm::SmallVector<mlir::Operation *, 2> detachGuard(GuardOp guard);

} // namespace rushlight::core
