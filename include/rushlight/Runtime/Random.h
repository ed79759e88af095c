/// Seeded, well-scaled stand-ins for inputs and weights. The values depend only on the seed, the
/// name and the type: not on the machine or the number of threads.
#pragma once

#include "rushlight/Runtime/Signature.h"

namespace rushlight {

class ThreadPool;

class RandomSource {
public:
  RandomSource(uint64_t seed, ThreadPool &pool) : seed(seed), pool(pool) {}

  /// Integers lie below `usage.indexBound`, and floats have the variance `1 / usage.fanIn`.
  /// Otherwise integers are 0 or 1, and floats are unit normal.
  HostTensor makeInput(size_t index, const HostType &type, const Usage &usage,
                       const SymbolValues &symbols) const;

  /// Follows the usage as for inputs. Otherwise a vector lies near 1, as the gain of a norm does,
  /// and a matrix has the variance 1 / (the product of its trailing sizes).
  HostTensor makeWeight(const WeightSpec &weight) const;

private:
  uint64_t seed;
  ThreadPool &pool;
};

} // namespace rushlight
