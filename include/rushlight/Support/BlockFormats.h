/// Quantised weights: small integer codes, in blocks that share a scale and perhaps an offset.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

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

/// A way to store a row of a quantised weight, as equal records of codes, scales and offsets.
struct StoredBlockFormat {
  std::string_view name;
  /// Its number in GGUF files.
  uint32_t ggmlType;
  /// What a record holds, and its size. It may hold several blocks.
  int64_t recordElements, recordBytes;
  /// None if the codes are indices into a table of values or of vectors.
  std::optional<BlockFormat> blocks;

  /// Where the parts of a record begin, if those are one f16 scale and codes of a signed byte each.
  struct PlainFields {
    int64_t scale, codes;
  };
  std::optional<PlainFields> fields;
};

std::span<const StoredBlockFormat> getStoredBlockFormats();

/// Null if the number is that of no quantised type.
const StoredBlockFormat *findGgmlBlockFormat(uint32_t ggmlType);

} // namespace rushlight
