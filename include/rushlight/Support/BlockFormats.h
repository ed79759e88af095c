/// Quantised weights: small integer codes, in blocks that share a scale and perhaps an offset.
#pragma once

#include <cstdint>

namespace rushlight {

/// What a kernel must know of a quantised weight, however a program or a file stores it.
struct BlockFormat {
  /// How many are stored for each code.
  int64_t bits;
  /// How many neighbours in a row share a scale.
  int64_t size;
  bool hasOffset = false;

  bool operator==(const BlockFormat &) const = default;
};

} // namespace rushlight
