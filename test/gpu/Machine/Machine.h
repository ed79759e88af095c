#pragma once

#include "Machine/Counters.h"
#include "Machine/Kernel.h"
#include "Machine/Memory.h"

#include <random>

namespace gpusim {

struct Launch {
  Extent grid, block;
  uint32_t dynamicSharedBytes;
  std::vector<std::byte> parameters;
};

/// Runs kernels, one at a time and on the calling thread.
class Machine {
public:
  /// The seed decides the order of blocks and warps.
  explicit Machine(uint64_t seed) : random(seed) {}

  /// Throws a `Refusal` that names the kernel, line and thread.
  void run(const Kernel &kernel, Launch &launch, int device);

  Memory memory;
  Counters counters;

private:
  RaceDetector races;
  std::mt19937_64 random;
  std::vector<CacheLine> storage;
};

} // namespace gpusim
