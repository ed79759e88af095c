/// The table of the ways in which files store quantised weights.
#pragma once

#include "rushlight/Support/BlockFormats.h"

#include <optional>
#include <span>
#include <string_view>

namespace rushlight {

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
