#include "rushlight/Runtime/Memory.h"

#include "rushlight/Support/Error.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sys/mman.h>
#include <unistd.h>

using namespace rushlight;

static int64_t roundUp(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

[[noreturn]] static void failToAllocate(int64_t bytes) {
  fail("out of memory: cannot allocate {} MB", uint64_t(bytes) / 1000000);
}

static Buffer mapHugePages(int64_t bytes) {
  static const int64_t pageBytes = sysconf(_SC_PAGESIZE);
  int64_t length = roundUp(bytes, pageBytes), reserved = length + hugePageBytes;
  void *mapping =
      mmap(nullptr, reserved, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    failToAllocate(bytes);
  auto *start = reinterpret_cast<std::byte *>(roundUp(intptr_t(mapping), hugePageBytes));
  // Only whole huge pages are advised, so that the tail wastes no memory.
  madvise(start, length / hugePageBytes * hugePageBytes, MADV_HUGEPAGE);
  return {start, [=](std::byte *) { munmap(mapping, reserved); }};
}

Buffer rushlight::allocateBuffer(int64_t bytes) {
  // The kernel would overcommit, and kill the process once it touched the pages.
  static const int64_t installedBytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (bytes < 0 || bytes > installedBytes)
    failToAllocate(bytes);
  if (bytes >= hugePageBytes)
    return mapHugePages(bytes);
  void *memory =
      std::aligned_alloc(bufferAlignment, roundUp(std::max<int64_t>(bytes, 1), bufferAlignment));
  if (!memory)
    failToAllocate(bytes);
  return {static_cast<std::byte *>(memory), [](std::byte *start) { std::free(start); }};
}

struct BufferPool::State {
  std::mutex mutex;
  std::multimap<int64_t, Buffer> idle;
  int64_t idleBytes = 0, liveBytes = 0, peakLiveBytes = 0;
};

BufferPool::BufferPool() : state(std::make_shared<State>()) {}

Buffer BufferPool::allocate(int64_t bytes) {
  std::lock_guard lock(state->mutex);
  Buffer buffer;
  if (auto found = state->idle.find(bytes); found != state->idle.end()) {
    buffer = std::move(state->idle.extract(found).mapped());
    state->idleBytes -= bytes;
  } else {
    int64_t needed = state->liveBytes + bytes;
    while (!state->idle.empty() && needed + state->idleBytes > state->peakLiveBytes)
      state->idleBytes -= state->idle.extract(std::prev(state->idle.end())).key();
    buffer = allocateBuffer(bytes);
  }
  state->liveBytes += bytes;
  state->peakLiveBytes = std::max(state->peakLiveBytes, state->liveBytes);

  std::byte *start = buffer.get();
  return {start, [weak = std::weak_ptr(state), buffer = std::move(buffer), bytes](std::byte *) {
            std::shared_ptr<State> pool = weak.lock();
            if (!pool)
              return;
            std::lock_guard lock(pool->mutex);
            pool->idle.emplace(bytes, buffer);
            pool->idleBytes += bytes;
            pool->liveBytes -= bytes;
          }};
}
