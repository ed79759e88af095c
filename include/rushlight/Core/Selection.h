#pragma once

#include "llvm/ADT/StringRef.h"

namespace rushlight::core {

/// On a sort kernel of whose indices only the last in each row is read, as for a median. Its
/// template need not write the others.
constexpr llvm::StringLiteral selectsOneAttrName = "core.selects_one";

} // namespace rushlight::core
