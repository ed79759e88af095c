/// The table of the ways in which files store quantised weights.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace rushlight {

/// Where a record keeps the same few bits of each of a row of numbers. It is a strided view that
/// counts in bits, from the lowest of the record's first byte.
struct BitField {
  struct Axis {
    int64_t count, stride;
  };

  int64_t bits, offset;
  /// Outermost first. No step along them carries from one word into the next.
  std::vector<Axis> axes;
  int64_t wordBits = 8;
};

/// Whole numbers whose bits are those of `fields`, lowest first, with `bias` added.
struct StoredIntegers {
  std::vector<BitField> fields;
  int64_t bias = 0;
  /// Whether each is a byte in two's complement.
  bool isSigned = false;
};

/// A scale or an offset: one float for the record, times an integer for each of its blocks.
struct StoredFactor {
  /// The latter is a byte that holds the power of two, plus 128.
  enum Encoding : uint8_t { Half, Exponent };

  int64_t byteOffset;
  /// Without fields, the record is one block.
  StoredIntegers multipliers = {};
  Encoding encoding = Half;
  bool isNegated = false;
};

/// An element is `code * scale + offset`.
struct RecordLayout {
  StoredIntegers codes;
  StoredFactor scale;
  std::optional<StoredFactor> offset = {};
  /// If there are any, what is stored of a code is its index among these.
  std::vector<int8_t> values = {};
};

/// A way to store a row of a quantised weight, as equal records of codes, scales and offsets.
struct StoredBlockFormat {
  std::string_view name;
  /// Its number in GGUF files.
  uint32_t ggmlType;
  /// What a record holds, and its size. It may hold several blocks.
  int64_t recordElements, recordBytes;
  /// None if only the format's size is known, so that nothing here can decode it.
  std::optional<RecordLayout> layout = {};
};

std::span<const StoredBlockFormat> getStoredBlockFormats();

/// Null if the number is that of no quantised type.
const StoredBlockFormat *findGgmlBlockFormat(uint32_t ggmlType);

/// The format of this name, which has a layout. Throws Error if there is none.
const StoredBlockFormat &getDecodableBlockFormat(std::string_view name);

} // namespace rushlight
