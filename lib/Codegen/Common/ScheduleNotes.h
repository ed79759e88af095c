#pragma once

#include "llvm/ADT/StringRef.h"

namespace rushlight::codegen {

/// On an emitted kernel's module: a line for `printSchedules` about each way in which it runs.
constexpr llvm::StringLiteral schedulesAttrName = "core.schedules";

} // namespace rushlight::codegen
