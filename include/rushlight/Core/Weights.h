#pragma once

#include <llvm/ADT/StringRef.h>

namespace rushlight::core {

/// On an i8 weight, and on a constant that it is exported as: `WeightSpec::isSignless`.
constexpr llvm::StringLiteral signlessAttrName = "rushlight.signless";

} // namespace rushlight::core
