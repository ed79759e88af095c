#pragma once

#include "rushlight/Runtime/Signature.h"

#include <chrono>

namespace rushlight::tool {

/// Shows on a terminal how far loading has come, once it has taken a second.
class LoadingProgress {
public:
  explicit LoadingProgress(const std::vector<WeightSpec> &weights);
  ~LoadingProgress();

  void begin(const WeightSpec &weight);

private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point nextUpdate = Clock::now() + std::chrono::seconds(1);
  int64_t loadedBytes = 0, totalBytes = 0;
  bool isShown = false;
};

} // namespace rushlight::tool
