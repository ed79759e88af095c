#include "rushlight/Runtime/Memory.h"

#include "Forks.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

using namespace rushlight;

static int64_t roundUp(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// Of the large buffers. The small ones add little.
static std::atomic<int64_t> bytesInUse;

static std::string explainShortage(std::string_view what, int64_t bytes) {
  constexpr uint64_t megabyte = 1'000'000;
  uint64_t used = bytesInUse / megabyte;
  return format("out of memory: {} needs {} MB{}, and this process may use {} MB in all", what,
                (uint64_t(bytes) + megabyte - 1) / megabyte,
                used > 0 ? format(" beyond the {} MB in use", used) : "",
                getMemoryLimit() / megabyte);
}

OutOfMemory::OutOfMemory(std::string_view what, int64_t bytes)
    : Error(explainShortage(what, bytes)), bytes(bytes) {}

void rushlight::requireMemory(std::string_view what, int64_t bytes) {
  if (bytes < 0 || bytes > getMemoryLimit() - bytesInUse)
    throw OutOfMemory(what, bytes);
}

static Buffer mapHugePages(int64_t bytes) {
  static const int64_t pageBytes = sysconf(_SC_PAGESIZE);
  requireMemory("a buffer", bytes);
  int64_t length = roundUp(bytes, pageBytes), reserved = length + hugePageBytes;
  void *mapping =
      mmap(nullptr, reserved, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    throw OutOfMemory("a buffer", bytes);
  bytesInUse += length;
  auto *start = reinterpret_cast<std::byte *>(roundUp(intptr_t(mapping), hugePageBytes));
  // Only whole huge pages are advised, so that the tail wastes no memory.
  madvise(start, length / hugePageBytes * hugePageBytes, MADV_HUGEPAGE);
  return {start, [=](std::byte *) {
            munmap(mapping, reserved);
            bytesInUse -= length;
          }};
}

Buffer rushlight::allocateBuffer(int64_t bytes) {
  if (bytes < 0 || bytes >= hugePageBytes)
    return mapHugePages(bytes);
  void *memory =
      std::aligned_alloc(bufferAlignment, roundUp(std::max<int64_t>(bytes, 1), bufferAlignment));
  if (!memory)
    throw OutOfMemory("a buffer", bytes);
  return {static_cast<std::byte *>(memory), [](std::byte *start) { std::free(start); }};
}

struct BufferPool::State {
  std::multimap<int64_t, Buffer> idle;
  int64_t idleBytes = 0, liveBytes = 0, peakLiveBytes = 0;
};

BufferPool::BufferPool() : state(std::make_shared<State>()) {}

Buffer BufferPool::allocate(int64_t bytes) {
  std::unique_lock lock(getBookkeepingMutex());
  Buffer buffer;
  if (auto found = state->idle.find(bytes); found != state->idle.end()) {
    buffer = std::move(state->idle.extract(found).mapped());
    state->idleBytes -= bytes;
  } else {
    int64_t needed = state->liveBytes + std::min(bytes, getMemoryLimit());
    while (!state->idle.empty() && needed + state->idleBytes > state->peakLiveBytes)
      state->idleBytes -= state->idle.extract(std::prev(state->idle.end())).key();
    // If this fails, the call ends, and what it frees must not be kept.
    int64_t peak = std::exchange(state->peakLiveBytes, 0);
    buffer = allocateBuffer(bytes);
    state->peakLiveBytes = peak;
  }
  state->liveBytes += bytes;
  state->peakLiveBytes = std::max(state->peakLiveBytes, state->liveBytes);
  lock.unlock();

  std::byte *start = buffer.get();
  return {start, [weak = std::weak_ptr(state), buffer = std::move(buffer), bytes](std::byte *) {
            std::shared_ptr<State> pool = weak.lock();
            if (!pool)
              return;
            std::lock_guard lock(getBookkeepingMutex());
            if (pool->idleBytes + pool->liveBytes <= pool->peakLiveBytes) {
              pool->idle.emplace(bytes, buffer);
              pool->idleBytes += bytes;
            }
            pool->liveBytes -= bytes;
          }};
}
