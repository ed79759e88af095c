#include "rushlight/Support/DType.h"

#include <cmath>
#include <gtest/gtest.h>

using namespace rushlight;

TEST(DType, EveryHalfSurvivesARoundTrip) {
  for (DType dtype : {DType::F16, DType::BF16})
    for (uint64_t bits = 0; bits <= 0xffff; ++bits) {
      double value = decodeFloat(bits, dtype);
      if (std::isnan(value))
        ASSERT_TRUE(std::isnan(decodeFloat(encodeFloat(value, dtype), dtype))) << bits;
      else
        ASSERT_EQ(encodeFloat(value, dtype), bits);
    }
}

TEST(DType, F16RoundsToNearestEven) {
  auto round = [](double value) { return decodeFloat(encodeFloat(value, DType::F16), DType::F16); };
  EXPECT_EQ(encodeFloat(-1.5, DType::F16), 0xbe00);
  EXPECT_EQ(round(2049), 2048);
  EXPECT_EQ(round(2051), 2052);
  EXPECT_EQ(round(65519), 65504);
  EXPECT_EQ(round(65520), INFINITY);
  EXPECT_EQ(round(0x1p-25), 0);
  EXPECT_EQ(round(0x1.8p-25), 0x1p-24);
  // PyTorch goes through f32, where this becomes a tie.
  EXPECT_EQ(round(2049 + 0x1p-20), 2048);
}
