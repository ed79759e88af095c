#pragma once

#include "llvm/ADT/StringRef.h"

namespace rushlight::core {

/// On a matmul for which the program itself allows what `--activations=int8` allows for all.
constexpr llvm::StringLiteral allowsRoundingAttrName = "core.allows_rounding_left";

} // namespace rushlight::core
