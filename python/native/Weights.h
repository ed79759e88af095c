#pragma once

#include "rushlight/Formats/ProgramFile.h"
#include "rushlight/Formats/WeightStore.h"

namespace rushlight::python {

/// The weights that were given, and random ones for the rest if there is a seed.
struct Weights {
  WeightStore store;
  std::optional<uint64_t> seed;
};

} // namespace rushlight::python
