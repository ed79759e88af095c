#include "Testing.h"
#include "rushlight/Runtime/StridedTensor.h"

#include <array>
#include <random>
#include <set>

using namespace rushlight;

static std::set<const std::byte *> listBytes(const StridedTensor &tensor) {
  std::set<const std::byte *> bytes;
  for (int64_t row = 0; row < tensor.type.sizes[0]; ++row)
    for (int64_t column = 0; column < tensor.type.sizes[1]; ++column)
      for (int byte = 0; byte < getByteSize(tensor.type.dtype); ++byte)
        bytes.insert(tensor.start + row * tensor.strides[0] + column * tensor.strides[1] + byte);
  return bytes;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::array<std::byte, 1000> memory{};
  std::mt19937 generator(1);
  auto pick = [&](int least, int most) {
    return int64_t(std::uniform_int_distribution(least, most)(generator));
  };
  auto make = [&] {
    return StridedTensor{{pick(0, 1) ? DType::U8 : DType::F32, {pick(0, 5), pick(1, 4)}},
                         memory.data() + pick(450, 550),
                         {pick(-40, 40), pick(-12, 12)}};
  };
  for (int round = 0; round < 5000; ++round) {
    StridedTensor one = make(), other = make();
    std::set<const std::byte *> bytes = listBytes(one), others = listBytes(other);
    bool isShared =
        std::ranges::any_of(others, [&](const std::byte *byte) { return bytes.contains(byte); });
    ASSERT_EQ(one.mayOverlap(other), isShared) << "round " << round;
  }
}

TEST(Overlap, OnlyAWrittenInputMustStandApart) {
  std::array<std::byte, 60> memory{};
  auto columns = [&](int first, int64_t count) {
    return StridedTensor{{DType::U8, {10, count}}, memory.data() + first, {6, 1}};
  };
  StridedTensor left = columns(0, 3), right = columns(3, 3), last = columns(5, 1);
  std::vector<TensorUse> uses = {{&last, false}, {nullptr, false}, {&right, false}, {&left, true}};
  EXPECT_FALSE(findWrittenOverlap(uses));
  uses[0].isWritten = true;
  Overlap overlap = findWrittenOverlap(uses).value_or(Overlap{});
  EXPECT_EQ(overlap.written, 0);
  EXPECT_EQ(overlap.other, 2);
}
