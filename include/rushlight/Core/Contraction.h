#pragma once

#include "llvm/ADT/StringRef.h"

namespace rushlight::core {

/// On a sum or a difference of floats: a product among its operands need not be rounded, so the two
/// may be one instruction.
constexpr llvm::StringLiteral contractsAttrName = "core.contracts";

} // namespace rushlight::core
