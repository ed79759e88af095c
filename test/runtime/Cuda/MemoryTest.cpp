/// When a GPU's memory may be freed or reused. The stand-in's `cuMemFree` waits for nothing.
#include "Simulated.h"

using namespace rushlight;
using namespace rushlight::runtime;
using namespace rushlight::test;
using cuda::Borrower;

static constexpr int64_t megabyte = 1 << 20;

namespace {
class GpuMemory : public Simulated {
protected:
  /// Drops a buffer of `owner`, while a copy of it to `kept` is pending on the reader's stream.
  void dropWhileItIsRead(Device &owner, Borrower borrower, CUstream reader, int64_t bytes = 8) {
    Buffer lent = owner.allocate(bytes);
    owner.copyWithin(lent.get(), upload(elements).data.get(), 8);
    owner.wait();
    cuda::lend(lent, borrower);
    copyAsCaller(kept.data.get(), lent.get(), 8, reader);
  }

  void expectIntactCopy(CUstream reader) const {
    InContext context;
    EXPECT_CUDA(cuStreamSynchronize(reader));
    EXPECT_EQ(download(kept), elements);
  }

  const Floats elements = {3, 4};
  DeviceTensor kept = upload(Floats(2));
};
} // namespace

TEST_F(GpuMemory, WhatWasLentToAnyStreamIsNotReused) {
  CUstream reader = makeStream();
  dropWhileItIsRead(*device, Borrower::AnyStream, reader);
  std::vector later = {upload({5, 6}), upload({7, 8})};
  device->wait();
  expectIntactCopy(reader);
}

TEST_F(GpuMemory, IsFreedOnlyAfterTheCallersWorkOnItsStream) {
  CUstream stream = makeStream();
  auto runner = cuda::openDevice(0, stream);
  dropWhileItIsRead(*runner, Borrower::ItsOwnStream, stream, megabyte);
  device->releaseIdleMemory();
  EXPECT_GT(count("live_bytes"), megabyte);
  runner->releaseIdleMemory();
  EXPECT_LT(count("live_bytes"), megabyte);
  expectIntactCopy(stream);
}

TEST_F(GpuMemory, IsTakenBackFromAStreamThatHasGone) {
  CUstream gone = nullptr;
  {
    InContext context;
    EXPECT_CUDA(cuStreamCreate(&gone, CU_STREAM_NON_BLOCKING));
  }
  dropWhileItIsRead(*cuda::openDevice(0, gone), Borrower::ItsOwnStream, gone, megabyte);
  EXPECT_CUDA(cuStreamDestroy(gone));
  device->requireMemory("the test", simulatedBytes - megabyte / 2);
  EXPECT_LT(count("live_bytes"), megabyte);
  EXPECT_EQ(download(kept), elements);
}

TEST_F(GpuMemory, WhatWasLentDoesNotPileUp) {
  CUstream reader = makeStream();
  for (int round = 0; round < 6; ++round) {
    dropWhileItIsRead(*device, Borrower::AnyStream, reader, 20 * megabyte);
    EXPECT_LE(count("live_bytes"), (21 + 64) * megabyte);
  }
  expectIntactCopy(reader);
}

TEST_F(GpuMemory, NeitherAShortageNorAReleaseEndsACapture) {
  CUstream captured = makeStream(), reader = makeStream();
  dropWhileItIsRead(*device, Borrower::AnyStream, reader);
  EXPECT_CUDA(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
  device->releaseIdleMemory();
  EXPECT_ERROR(cuda::openDevice(0, captured)->allocate(simulatedBytes), "out of memory");
  CUgraph graph = nullptr;
  EXPECT_CUDA(cuStreamEndCapture(captured, &graph));
  EXPECT_CUDA(cuGraphDestroy(graph));
  expectIntactCopy(reader);
}

TEST_F(GpuMemory, TheHostsCacheOfFilesIsNoShortage) {
  Setting cache("GPU_SIM_FILE_CACHE", std::to_string(simulatedBytes).c_str());
  ASSERT_EQ(cuda::getFreeMemory(0), 0);
  device->requireMemory("the test", megabyte);
  EXPECT_LT(count("live_bytes"), megabyte);
  EXPECT_ERROR(device->requireMemory("the test", simulatedBytes), "the test needs 269 MB");
}
