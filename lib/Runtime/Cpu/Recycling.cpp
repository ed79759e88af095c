#include "Recycling.h"

#include "rushlight/Support/Forks.h"

#include <algorithm>
#include <bit>
#include <list>
#include <map>
#include <utility>
#include <vector>

using namespace rushlight;

/// `malloc` recycles smaller buffers as well as we could.
static constexpr int64_t minRecycledBytes = 16 << 10;
/// Idle buffers may always hold this much, as programs that alternate need different sizes.
static constexpr int64_t minSpareBytes = 64 << 20;

namespace {
struct IdleBuffer {
  Buffer buffer;
  int64_t bytes;
};
using IdleBuffers = std::list<IdleBuffer>;

/// Guarded by the bookkeeping mutex.
struct Store {
  Buffer take(int64_t bytes);
  /// Evicts the oldest idle buffers until `bytes` more fit, and returns them to be freed.
  IdleBuffers makeRoom(int64_t bytes);

  std::vector<std::unique_ptr<runtime::Stream>> idleStreams;
  /// Oldest first, in the list and within each size of the map.
  IdleBuffers idle;
  std::multimap<int64_t, IdleBuffers::iterator> idleBySize;
  int64_t idleBytes = 0, liveBytes = 0, peakLiveBytes = 0;
  /// Counts the calls of `releaseIdleMemory`. A buffer from an earlier generation is not kept.
  int64_t generation = 0;
};
} // namespace

/// Never destroyed, as other threads may go on while the process exits.
static Store &getStore() {
  static auto &store = *new Store;
  return store;
}

Buffer Store::take(int64_t bytes) {
  auto [first, end] = idleBySize.equal_range(bytes);
  if (first == end)
    return nullptr;
  auto newest = idleBySize.extract(std::prev(end)).mapped();
  Buffer buffer = std::move(newest->buffer);
  idle.erase(newest);
  idleBytes -= bytes;
  return buffer;
}

IdleBuffers Store::makeRoom(int64_t bytes) {
  int64_t peak = std::max(peakLiveBytes, liveBytes + bytes);
  int64_t bound = peak + std::max(peakLiveBytes / 4, minSpareBytes);
  IdleBuffers evicted;
  while (!idle.empty() && liveBytes + bytes + idleBytes > bound) {
    idleBySize.erase(idleBySize.lower_bound(idle.front().bytes));
    idleBytes -= idle.front().bytes;
    evicted.splice(evicted.end(), idle, idle.begin());
  }
  return evicted;
}

void Workspace::reserve(int64_t needed) {
  if (needed <= bytes)
    return;
  // Whole huge pages, as a cache is only free of conflicts within physically contiguous memory.
  constexpr int64_t small = 128 << 10;
  int64_t rounded =
      needed <= small ? needed : (needed + hugePageBytes - 1) / hugePageBytes * hugePageBytes;
  *this = {};
  buffer = allocateBuffer(rounded);
  bytes = rounded;
}

void rushlight::keepIdleStream(std::unique_ptr<runtime::Stream> stream) {
  std::lock_guard lock(getBookkeepingMutex());
  getStore().idleStreams.push_back(std::move(stream));
}

std::unique_ptr<runtime::Stream> rushlight::takeIdleStream() {
  std::lock_guard lock(getBookkeepingMutex());
  auto &idle = getStore().idleStreams;
  if (idle.empty())
    return nullptr;
  std::unique_ptr<runtime::Stream> last = std::move(idle.back());
  idle.pop_back();
  return last;
}

/// Rounds up by at most 3%, so that a result which grows from call to call finds its last buffer.
static int64_t roundUpToSizeClass(int64_t bytes) {
  int64_t step = std::bit_floor(uint64_t(bytes)) / 32;
  return (bytes + step - 1) / step * step;
}

Buffer rushlight::allocateRecycled(int64_t bytes) {
  if (bytes < minRecycledBytes || bytes > getMemoryLimit())
    return allocateBuffer(bytes);
  bytes = roundUpToSizeClass(bytes);
  std::unique_lock lock(getBookkeepingMutex());
  Store &store = getStore();
  Buffer buffer = store.take(bytes);
  if (!buffer) {
    IdleBuffers evicted = store.makeRoom(bytes);
    lock.unlock();
    evicted.clear();
    buffer = allocateBuffer(bytes);
    lock.lock();
  }
  store.liveBytes += bytes;
  store.peakLiveBytes = std::max(store.peakLiveBytes, store.liveBytes);
  int64_t generation = store.generation;
  lock.unlock();

  std::byte *start = buffer.get();
  return {start, [&store, buffer = std::move(buffer), bytes, generation](std::byte *) mutable {
            std::lock_guard lock(getBookkeepingMutex());
            if (generation != store.generation)
              return;
            store.idle.push_back({std::move(buffer), bytes});
            store.idleBySize.emplace(bytes, std::prev(store.idle.end()));
            store.idleBytes += bytes;
            store.liveBytes -= bytes;
          }};
}

void rushlight::releaseIdleMemory() {
  // It is declared before the lock, so that its memory is freed after unlocking.
  Store released;
  std::lock_guard lock(getBookkeepingMutex());
  released.generation = getStore().generation + 1;
  std::swap(released, getStore());
}
