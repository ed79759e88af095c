#include "MemoryPool.h"

#include "rushlight/Runtime/Cuda/Kernel.h"
#include "rushlight/Support/Forks.h"

using namespace rushlight;
using namespace rushlight::cuda;

/// Idle buffers may always hold this much, as programs that alternate need different sizes.
static constexpr int64_t minSpareBytes = 64 << 20;
/// More than any GPU has, and little enough to add to.
static constexpr int64_t maxBytes = int64_t(1) << 56;

namespace {
struct Capacity {
  size_t freeBytes = 0, totalBytes = 0;
};
} // namespace

static Capacity measure(const Context &context) {
  Capacity capacity;
  Context::Scope(context).driver.cuMemGetInfo(&capacity.freeBytes, &capacity.totalBytes);
  return capacity;
}

void MemoryPool::failForMemory(std::string_view what, int64_t bytes) const {
  constexpr uint64_t megabyte = 1'000'000;
  auto [freeBytes, totalBytes] = measure(context);
  fail(ErrorKind::OutOfMemory,
       "out of memory: {} needs {} MB, and cuda:{} has {} of its {} MB free", what,
       (uint64_t(bytes) + megabyte - 1) / megabyte, context.index, freeBytes / megabyte,
       totalBytes / megabyte);
}

int64_t MemoryPool::getFreeBytes() const { return int64_t(measure(context).freeBytes); }

void MemoryPool::require(std::string_view what, int64_t bytes) {
  auto fits = [&] { return bytes >= 0 && bytes <= getFreeBytes(); };
  if (fits())
    return;
  releaseIdleMemory();
  if (!fits())
    failForMemory(what, bytes);
}

Address MemoryPool::takeIdle(const Block &wanted) {
  std::lock_guard lock(getBookkeepingMutex());
  auto block = idle.lower_bound(wanted);
  if (!wanted.streamId || block == idle.end() || block->streamId != wanted.streamId ||
      block->bytes != wanted.bytes)
    return 0;
  idleBytes -= wanted.bytes;
  return idle.extract(block).value().address;
}

bool MemoryPool::holdsTooMuch(int64_t addedBytes) const {
  std::lock_guard lock(getBookkeepingMutex());
  int64_t live = liveBytes + addedBytes, peak = std::max(peakLiveBytes, live);
  return live + idleBytes > peak + std::max(peak / 4, minSpareBytes);
}

Address MemoryPool::allocateFresh(int64_t bytes) {
  if (holdsTooMuch(bytes))
    freeIdleBlocks();
  Context::Scope scope(context);
  Address address = 0;
  Result result = scope.driver.cuMemAlloc.unchecked(&address, bytes);
  if (result == Result::OutOfMemory) {
    releaseIdleMemory();
    result = scope.driver.cuMemAlloc.unchecked(&address, bytes);
  }
  if (result != Result::Success && result != Result::OutOfMemory)
    failCall(scope.driver.cuMemAlloc.name, result);
  return result == Result::Success ? address : 0;
}

Buffer MemoryPool::allocate(int64_t bytes, const Queue &queue) {
  if (bytes < 0 || bytes > maxBytes)
    failForMemory("a buffer", bytes);
  // Even an empty buffer has memory, as a kernel goes on with index 0 after a fault.
  int64_t units = std::max<int64_t>((bytes + allocationAlignment - 1) / allocationAlignment, 1);
  Block block{queue.id, units * allocationAlignment};
  block.address = takeIdle(block);
  if (block.address == 0)
    block.address = allocateFresh(block.bytes);
  if (block.address == 0)
    failForMemory("a buffer", bytes);
  {
    std::lock_guard lock(getBookkeepingMutex());
    liveBytes += block.bytes;
    peakLiveBytes = std::max(peakLiveBytes, liveBytes);
  }
  return {reinterpret_cast<std::byte *>(block.address), [this, block](std::byte *) {
            std::lock_guard lock(getBookkeepingMutex());
            idle.insert(block);
            idleBytes += block.bytes;
            liveBytes -= block.bytes;
          }};
}

void MemoryPool::keepIdleStream(std::unique_ptr<runtime::Stream> stream) {
  std::lock_guard lock(getBookkeepingMutex());
  idleStreams.push_back(std::move(stream));
}

std::unique_ptr<runtime::Stream> MemoryPool::takeIdleStream() {
  std::unique_ptr<runtime::Stream> last;
  if (std::lock_guard lock(getBookkeepingMutex()); !idleStreams.empty()) {
    last = std::move(idleStreams.back());
    idleStreams.pop_back();
  }
  return last;
}

void MemoryPool::freeIdleBlocks() noexcept {
  std::set<Block> freed;
  {
    std::lock_guard lock(getBookkeepingMutex());
    freed.swap(idle);
    idleBytes = 0;
  }
  // A caller's own kernels may still read a result that it has dropped. As PyTorch does, we count
  // on `cuMemFree` to wait for those, since waiting for the context would end any thread's capture.
  if (!freed.empty())
    context.cleanUp([&](const Driver &driver) {
      for (const Block &block : freed)
        driver.cuMemFree.unchecked(block.address);
    });
}

void MemoryPool::releaseIdleMemory() noexcept {
  while (takeIdleStream())
    ;
  freeIdleBlocks();
  std::lock_guard lock(getBookkeepingMutex());
  peakLiveBytes = liveBytes;
}
