#include "../../lib/Runtime/Cpu/Recycling.h"
#include "rushlight/Runtime/Cpu/CpuDevice.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"

#include <gtest/gtest.h>

#include <utility>

using namespace rushlight;

static constexpr int64_t megabyte = 1 << 20;

namespace {
class Recycling : public testing::Test {
protected:
  Recycling() { releaseIdleMemory(); }
  ~Recycling() override { releaseIdleMemory(); }

  /// Leaves a mark in a buffer, and returns the one that was there. Fresh pages hold 0.
  static int mark(int64_t bytes, int value) {
    return int(std::exchange(*allocateRecycled(bytes), std::byte(value)));
  }
};
} // namespace

TEST_F(Recycling, ServesSizesThatTakeTurns) {
  for (int round = 0; round < 3; ++round)
    for (int size : {8, 10, 12})
      EXPECT_EQ(mark(size * megabyte, size), round == 0 ? 0 : size);
}

TEST_F(Recycling, ServesAResultThatGrowsSlowly) {
  mark(8 * megabyte + 4096, 1);
  EXPECT_EQ(mark(8 * megabyte + 8192, 2), 1);
}

TEST_F(Recycling, DropsTheOldestBeyondItsBound) {
  for (int size : {40, 44, 48})
    mark(size * megabyte, size);
  EXPECT_EQ(mark(48 * megabyte, 0), 48);
  EXPECT_EQ(mark(44 * megabyte, 0), 44);
  EXPECT_EQ(mark(40 * megabyte, 0), 0);
}

TEST_F(Recycling, KeepsNothingThatWasLiveAtARelease) {
  Buffer live = allocateRecycled(4 * megabyte);
  *live = std::byte(1);
  releaseIdleMemory();
  live = nullptr;
  EXPECT_EQ(mark(4 * megabyte, 0), 0);
}

TEST_F(Recycling, GivesWayWhenMemoryIsShort) {
  int64_t most = getMemoryLimit() / 3 * 2;
  std::shared_ptr<runtime::Device> device = runtime::makeCpuDevice(ThreadPool::share(1));
  std::unique_ptr<runtime::Stream> stream = device->openStream();
  stream->allocateArena(most);
  device->closeStream(std::move(stream));
  EXPECT_NE(allocateBuffer(most), nullptr);
  EXPECT_EQ(takeIdleStream(), nullptr);
}
