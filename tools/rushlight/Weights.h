#pragma once

#include "rushlight/Formats/ProgramFile.h"
#include "rushlight/Formats/WeightStore.h"
#include "rushlight/Runtime/Random.h"

#include <chrono>

namespace rushlight::tool {

/// The weights of a program: those in the files of `--parameters`, and random ones for the rest.
class Weights {
public:
  /// A seed allows weights to be left out.
  Weights(const std::vector<std::string> &specs, std::optional<uint64_t> seed, bool preloads,
          ThreadPool &pool);

  /// Adds those inside a `.rush` file, which the files override.
  void addEmbedded(const ProgramFile &program);

  const WeightStore &getStore() const { return store; }

  /// Throws Error, which lists all weights that are missing or do not fit.
  void check(const std::vector<WeightSpec> &weights) const;
  HostTensor load(const WeightSpec &weight) const;

private:
  WeightStore store;
  std::optional<RandomSource> random;
  bool preloads;
};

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
