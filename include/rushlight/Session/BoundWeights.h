#pragma once

#include "rushlight/Formats/WeightStore.h"

namespace rushlight {

class ThreadPool;

struct WeightOptions {
  /// If there is one, a weight that nothing gives is made up from it.
  std::optional<uint64_t> randomSeed;
  /// Whether weights are read into memory, even from a file that could stay mapped.
  bool preloads = false;
  /// How to give a weight, in the words of the user's interface. It ends the error for missing
  /// ones.
  std::string advice;
};

/// Where each of a program's weights comes from. `Session::bindWeights` makes it.
class BoundWeights {
public:
  BoundWeights(WeightStore store, WeightOptions options)
      : store(std::move(store)), options(std::move(options)) {}

  const WeightStore &getStore() const { return store; }
  bool isRandom(const WeightSpec &weight) const;

  /// Throws one Error that lists all weights that are missing or do not fit.
  void check(const std::vector<WeightSpec> &weights) const;
  /// Takes a weight that `check` accepts. The threads make up a random one.
  HostTensor load(const WeightSpec &weight, ThreadPool &pool) const;

private:
  WeightStore store;
  WeightOptions options;
};

} // namespace rushlight
