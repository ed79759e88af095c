#include "MemoryPool.h"

#include "rushlight/Runtime/Cuda/Kernel.h"
#include "rushlight/Support/Forks.h"

#include <atomic>

using namespace rushlight;
using namespace rushlight::cuda;

/// Idle buffers may always hold this much, as programs that alternate need different sizes.
static constexpr int64_t minSpareBytes = 64 << 20;
/// More than any GPU has, and little enough to add to.
static constexpr int64_t maxBytes = int64_t(1) << 56;

static std::atomic<void (*)()> cacheReleaser;

void cuda::setCacheReleaser(void (*release)()) { cacheReleaser = release; }

struct MemoryPool::Deleter {
  void operator()(std::byte *) const {
    std::lock_guard lock(getBookkeepingMutex());
    pool->idle.insert(block);
    pool->idleBytes += block.bytes;
    pool->liveBytes -= block.bytes;
  }

  MemoryPool *pool;
  Block block;
};

void MemoryPool::lend(const Buffer &buffer, Borrower borrower) {
  auto *deleter = std::get_deleter<Deleter>(buffer);
  RUSHLIGHT_ASSERT(deleter);
  std::lock_guard lock(getBookkeepingMutex());
  deleter->block.isLent = true;
  if (borrower == Borrower::AnyStream)
    deleter->block.streamId.reset();
}

void cuda::lend(const Buffer &buffer, Borrower borrower) { MemoryPool::lend(buffer, borrower); }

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

bool MemoryPool::makeRoom(const Queue &queue, const std::function<bool()> &attempt) {
  if (attempt())
    return true;
  releaseIdleMemory(queue.stream);
  if (attempt())
    return true;
  if (queue.isCaptured())
    return false;
  reclaimFromCallers();
  return attempt();
}

void MemoryPool::require(std::string_view what, int64_t bytes, const Queue &queue) {
  if (bytes < 0 || bytes > maxBytes)
    failForMemory(what, bytes);
  if (makeRoom(queue, [&] { return bytes <= getFreeBytes(); }))
    return;
  // Where the GPU shares the host's memory, the cache of files counts as used, but gives way.
  Address trial = askDriver(bytes);
  if (trial == 0)
    failForMemory(what, bytes);
  Context::Scope(context).driver.cuMemFree(trial);
}

Address MemoryPool::takeIdle(int64_t bytes, const Queue &queue) {
  Block taken{};
  {
    std::lock_guard lock(getBookkeepingMutex());
    auto block = idle.lower_bound({queue.id, bytes});
    if (!queue.id || block == idle.end() || block->streamId != queue.id || block->bytes != bytes)
      return 0;
    idleBytes -= bytes;
    taken = idle.extract(block).value();
  }
  // It may pass to another stream, as an arena does, before this one launches anything.
  if (taken.isLent) {
    Context::Turn turn(context, queue);
  }
  return taken.address;
}

bool MemoryPool::holdsTooMuch(int64_t addedBytes) const {
  std::lock_guard lock(getBookkeepingMutex());
  int64_t live = liveBytes + addedBytes, peak = std::max(peakLiveBytes, live);
  return live + idleBytes > peak + std::max(peak / 4, minSpareBytes);
}

Address MemoryPool::askDriver(int64_t bytes) {
  Context::Scope scope(context);
  Address address = 0;
  Result result = scope.driver.cuMemAlloc.unchecked(&address, bytes);
  if (result != Result::Success && result != Result::OutOfMemory)
    failCall(scope.driver.cuMemAlloc.name, result);
  return result == Result::Success ? address : 0;
}

Address MemoryPool::allocateFresh(int64_t bytes, const Queue &queue) {
  if (!queue.isCaptured() && holdsTooMuch(bytes)) {
    freeBlocksInOrderOf(queue);
    if (holdsTooMuch(bytes))
      freeAllBlocks();
  }
  Address address = 0;
  makeRoom(queue, [&] {
    address = askDriver(bytes);
    return address != 0;
  });
  return address;
}

Buffer MemoryPool::allocate(int64_t bytes, const Queue &queue) {
  if (bytes < 0 || bytes > maxBytes)
    failForMemory("a buffer", bytes);
  // Even an empty buffer has memory, as a kernel goes on with index 0 after a fault.
  int64_t units = std::max<int64_t>((bytes + allocationAlignment - 1) / allocationAlignment, 1);
  Block block{queue.id, units * allocationAlignment};
  block.address = takeIdle(block.bytes, queue);
  if (block.address == 0)
    block.address = allocateFresh(block.bytes, queue);
  if (block.address == 0)
    failForMemory("a buffer", bytes);
  {
    std::lock_guard lock(getBookkeepingMutex());
    liveBytes += block.bytes;
    peakLiveBytes = std::max(peakLiveBytes, liveBytes);
  }
  return {reinterpret_cast<std::byte *>(block.address), Deleter{this, block}};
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

void MemoryPool::freeIdleBlocks(const std::function<bool(const Block &)> &isChosen,
                                const std::function<void()> &awaitCallers) {
  std::set<Block> freed;
  int64_t freedBytes = 0;
  {
    std::lock_guard lock(getBookkeepingMutex());
    std::ranges::copy_if(idle, std::inserter(freed, freed.end()), isChosen);
    for (const Block &block : freed) {
      idle.erase(block);
      freedBytes += block.bytes;
    }
    idleBytes -= freedBytes;
  }
  try {
    if (std::ranges::any_of(freed, &Block::isLent))
      awaitCallers();
  } catch (...) {
    std::lock_guard lock(getBookkeepingMutex());
    idle.merge(freed);
    idleBytes += freedBytes;
    throw;
  }
  if (!freed.empty())
    context.cleanUp([&](const Driver &driver) {
      for (const Block &block : freed)
        driver.cuMemFree.unchecked(block.address);
    });
}

void MemoryPool::freeBlocksInOrderOf(const Queue &queue) {
  freeIdleBlocks(
      [&](const Block &block) { return !block.isLent || (queue.id && block.streamId == queue.id); },
      [&] { Context::Turn turn(context, queue); });
}

void MemoryPool::freeAllBlocks() {
  freeIdleBlocks([](const Block &) { return true; },
                 [&] { Context::Scope(context).driver.cuCtxSynchronize(); });
}

void MemoryPool::releaseIdleMemory(CUstream_st *stream) noexcept {
  while (takeIdleStream())
    ;
  try {
    freeBlocksInOrderOf(context.examine(stream));
  } catch (const Error &) {
    // The default stream cannot be used while one that waits for it is being captured.
    freeBlocksInOrderOf({});
  }
  std::lock_guard lock(getBookkeepingMutex());
  peakLiveBytes = liveBytes;
}

void MemoryPool::reclaimFromCallers() {
  freeAllBlocks();
  if (auto *release = cacheReleaser.load())
    release();
}
