#include "Testing.h"
#include "rushlight/Runtime/Cpu/GuardPages.h"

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
