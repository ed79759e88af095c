#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

using AxisList = llvm::SmallVector<int64_t>;

/// The axes of `value` from outermost to innermost, in the tensor that it is computed from element
/// by element. A channels-last image is a permutation of such a tensor.
AxisList findMemoryOrder(mlir::Value value);

} // namespace rushlight::core
