#include "rushlight/Support/StoredBlockFormats.h"

#include <gtest/gtest.h>

using namespace rushlight;

namespace {
/// Counts how often a layout reads each bit of a record.
struct BitUses {
  void add(int64_t first, int64_t bits) {
    for (int64_t bit = first; bit < first + bits; ++bit)
      ++counts.at(bit);
  }

  /// Returns how many numbers the field has.
  int64_t add(const BitField &field) {
    std::vector<int64_t> places = {field.offset};
    int64_t lastShift = field.offset % field.wordBits;
    for (auto [count, stride] : field.axes) {
      lastShift += (count - 1) * (stride % field.wordBits);
      for (int64_t place : std::vector(places))
        for (int64_t index = 1; index < count; ++index)
          places.push_back(place + index * stride);
    }
    EXPECT_LE(lastShift + field.bits, field.wordBits);
    for (int64_t place : places)
      add(place, field.bits);
    return places.size();
  }

  void add(const StoredFactor &factor) {
    add(8 * factor.byteOffset, factor.encoding == StoredFactor::Half ? 16 : 8);
    for (const BitField &field : factor.multipliers.fields)
      add(field);
  }

  std::vector<int> counts;
};
} // namespace

TEST(BlockFormats, EachBitOfARecordHasOneUse) {
  for (const StoredBlockFormat &stored : getStoredBlockFormats()) {
    SCOPED_TRACE(stored.name);
    EXPECT_EQ(findGgmlBlockFormat(stored.ggmlType), &stored);
    if (!stored.layout)
      continue;
    BitUses uses{std::vector<int>(8 * stored.recordBytes)};
    for (const BitField &field : stored.layout->codes.fields)
      EXPECT_EQ(uses.add(field), stored.recordElements);
    uses.add(stored.layout->scale);
    if (stored.layout->offset)
      uses.add(*stored.layout->offset);
    EXPECT_EQ(uses.counts, std::vector<int>(8 * stored.recordBytes, 1));
  }
}
