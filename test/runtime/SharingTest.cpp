#include "../../lib/Runtime/Cpu/Sharing.h"
#include "Testing.h"

#include <cstring>

using namespace rushlight;

TEST(Sharing, OnlyBuffersThatAreEqualInEveryByteAreShared) {
  constexpr int64_t bytes = 1 << 20;
  auto make = [](int last) {
    Buffer buffer = allocateBuffer(bytes);
    std::memset(buffer.get(), 7, bytes);
    buffer.get()[bytes - 1] = std::byte(last);
    return shareEqualBuffer(buffer, bytes);
  };
  Buffer first = make(1);
  EXPECT_EQ(make(1), first);
  EXPECT_NE(make(2), first);
}
