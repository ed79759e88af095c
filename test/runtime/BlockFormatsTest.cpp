#include "rushlight/Support/StoredBlockFormats.h"

#include <gtest/gtest.h>

using namespace rushlight;

TEST(BlockFormats, EachRecordHasRoomForItsCodesAndAScale) {
  for (const StoredBlockFormat &stored : getStoredBlockFormats()) {
    EXPECT_EQ(findGgmlBlockFormat(stored.ggmlType), &stored) << stored.name;
    if (!stored.blocks)
      continue;
    auto [bits, size, hasOffset] = *stored.blocks;
    int64_t spareBytes = stored.recordBytes - stored.recordElements * bits / 8;
    EXPECT_EQ(stored.recordElements % size, 0) << stored.name;
    EXPECT_GE(spareBytes, hasOffset ? 4 : 2) << stored.name;
    // Scales and offsets take at most about a bit for each code.
    EXPECT_LE(spareBytes, stored.recordElements / 8 + 4) << stored.name;
  }
}
