#pragma once

#include "rushlight/Runtime/Cpu/Kernel.h"

#include <memory>
#include <string>
#include <vector>

namespace rushlight {

/// Generated machine code, loaded into this process from memory.
class KernelLibrary {
public:
  KernelLibrary(const std::string &sharedLibrary, const std::vector<std::string> &symbols);

  Kernel operator[](size_t number) const { return kernels[number]; }

private:
  std::shared_ptr<void> handle;
  std::vector<Kernel> kernels;
};

} // namespace rushlight
