#include "../../lib/Runtime/Cpu/ConstantMemory.h"
#include "Testing.h"
#include "rushlight/Runtime/Cpu/GuardPages.h"

#include <algorithm>
#include <cstring>
#include <span>

using namespace rushlight;

TEST(Memory, CountsWhatIsInUseAgainstTheLimit) {
  int64_t most = getMemoryLimit() / 3 * 2;
  Buffer first = allocateBuffer(most);
  EXPECT_ERROR(allocateBuffer(most), "MB in use");
  first = nullptr;
  EXPECT_NE(allocateBuffer(most), nullptr);
}

TEST(MemoryDeathTest, GuardPagesStopAStrayByte) {
  constexpr int64_t bytes = 13;
  auto write = [](const Buffer &buffer, int64_t offset) {
    static_cast<volatile std::byte *>(buffer.get())[offset] = std::byte();
  };
  Buffer before = allocateGuarded(bytes, GuardSide::Before);
  Buffer after = allocateGuarded(bytes, GuardSide::After);
  for (int64_t offset = 0; offset < bytes; ++offset) {
    write(before, offset);
    write(after, offset);
  }
  EXPECT_DEATH(write(before, -1), "");
  EXPECT_DEATH(write(after, bytes), "");
}

TEST(Memory, ConstantsThatShareHugePagesOutliveTheirNeighbours) {
  // These sizes end within pages, and together fill more than one slab.
  auto getBytes = [](int number) { return 5000 + number * 9001; };
  std::vector<Buffer> constants;
  for (int number = 0; number < 100; ++number) {
    Buffer buffer = allocateBuffer(getBytes(number));
    std::memset(buffer.get(), number + 1, getBytes(number));
    constants.push_back(moveToHugePages(buffer, getBytes(number)));
    EXPECT_NE(constants.back(), buffer);
    EXPECT_EQ(intptr_t(constants.back().get()) % bufferAlignment, 0);
  }
  for (int number = 0; number < 100; number += 2)
    constants[number] = nullptr;
  for (int number = 1; number < 100; number += 2)
    EXPECT_EQ(std::ranges::count(std::span(constants[number].get(), getBytes(number)),
                                 std::byte(number + 1)),
              getBytes(number));
}
