#pragma once

#include "llvm/IR/Function.h"

namespace rushlight::codegen {

/// For x86. A float that fits no i32 must become the least one, as in PyTorch. That is what x86's
/// conversion does by itself, so this drops the test before it. Quantising is made of these.
void useNativeTruncation(llvm::Function &function, int64_t vectorBytes);

} // namespace rushlight::codegen
