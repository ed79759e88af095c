#pragma once

#include "Cpu/KernelEmitter.h"

namespace rushlight::codegen {

/// Emits `body` as a function of its own, named for the kernel and for `role`, and calls it here.
/// The values that `body` uses from around it become the function's arguments.
void emitOutlined(KernelEmitter &emitter, llvm::StringRef role, llvm::function_ref<void()> body);

} // namespace rushlight::codegen
