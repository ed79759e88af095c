#pragma once

#include "rushlight/Runtime/Device.h"

namespace rushlight::runtime {

/// Loads an ELF shared library into this process, from memory, or by way of a file in the folder
/// that `RUSHLIGHT_KERNEL_DIR` names. Each kernel is a `Kernel`.
LoadedCode loadKernelLibrary(const std::string &sharedLibrary,
                             std::span<const std::string> symbols);

} // namespace rushlight::runtime
