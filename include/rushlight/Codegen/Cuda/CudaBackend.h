#pragma once

#include "rushlight/Codegen/Backend.h"

namespace rushlight::codegen {

/// For NVIDIA's GPUs. `gpu` is an architecture from `sm_80` on. Throws Error for any other.
std::unique_ptr<Backend> createCudaBackend(const std::string &gpu, bool allowsTf32);

} // namespace rushlight::codegen
