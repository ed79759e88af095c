#pragma once

#include "rushlight/Runtime/Cuda/Kernel.h"

#include <span>
#include <vector>

namespace rushlight::cuda {

/// A launch's configuration, as Kernel.h lays it out.
struct Configuration {
  struct NumberedStep : Step<> {
    size_t number;
    /// Only for a step of that kind.
    Gemm<> gemm;
  };

  /// Throws Error if the GPU cannot make such a launch. The object may be used again, to save
  /// allocations.
  void read(std::span<const int64_t> words);

  LaunchSettings<> settings{};
  /// Only those that have blocks.
  std::vector<NumberedStep> steps;
};

} // namespace rushlight::cuda
