#include "rushlight/Session/BoundWeights.h"

#include "rushlight/Runtime/Random.h"
#include "rushlight/Runtime/WatchedFile.h"
#include "rushlight/Session/CallInputs.h"

using namespace rushlight;

bool BoundWeights::isRandom(const WeightSpec &weight) const {
  return options.randomSeed && !store.contains(weight);
}

void BoundWeights::check(const std::vector<WeightSpec> &weights) const {
  std::vector<WeightSpec> required = weights;
  std::erase_if(required, [&](const WeightSpec &weight) { return isRandom(weight); });
  store.check(required, options.advice);
}

HostTensor BoundWeights::load(const WeightSpec &weight, ThreadPool &pool) const {
  if (isRandom(weight))
    return RandomSource(*options.randomSeed, pool).makeWeight(weight);
  HostTensor tensor = store.load(weight);
  if (options.preloads) {
    MappedFiles origin;
    origin.add(tensor.data);
    origin.read([&] { tensor = copyToFreshMemory(tensor); });
  }
  return tensor;
}
