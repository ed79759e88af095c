#include "rushlight/Runtime/Cpu/CpuDevice.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"

#include <gtest/gtest.h>

#include <cstdlib>

using namespace rushlight;

static constexpr int64_t bufferBytes = 100;

static void touch(const Buffer &buffer, int64_t offset) {
  *static_cast<volatile std::byte *>(buffer.get() + offset) = std::byte(1);
}

/// Kernels see only memory of the device or of a stream, so both must be guarded.
static void expectGuarded(const char *side, int64_t forbiddenOffset) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv("RUSHLIGHT_GUARD_PAGES", side, /*replace=*/1);
  std::shared_ptr<runtime::Device> device = runtime::makeCpuDevice(std::make_shared<ThreadPool>(1));
  unsetenv("RUSHLIGHT_GUARD_PAGES");
  EXPECT_FALSE(device->usesHostMemory);
  for (const Buffer &buffer :
       {device->allocate(bufferBytes), device->openStream()->allocate(bufferBytes)}) {
    touch(buffer, 0);
    touch(buffer, bufferBytes - 1);
    EXPECT_DEATH(touch(buffer, forbiddenOffset), "");
  }
}

TEST(GuardPages, TheByteBeforeABufferIsForbidden) { expectGuarded("before", -1); }
TEST(GuardPages, TheByteAfterABufferIsForbidden) { expectGuarded("after", bufferBytes); }
