#include "ConstantMemory.h"

#include "rushlight/Support/Forks.h"

#include <cstring>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

using namespace rushlight;

/// Only the pages of a slab that are written take memory.
static constexpr int64_t slabBytes = 16 * hugePageBytes;

static int64_t roundUp(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// A piece keeps its slab mapped, but gives its own pages back as soon as it is dropped.
static Buffer makePiece(Buffer slab, int64_t first, int64_t end) {
  std::byte *start = slab.get() + first;
  return {start, [slab = std::move(slab), first, end](std::byte *) mutable {
            static const int64_t pageBytes = sysconf(_SC_PAGESIZE);
            int64_t from = roundUp(first, pageBytes), to = end / pageBytes * pageBytes;
            if (from < to)
              madvise(slab.get() + from, to - from, MADV_DONTNEED);
            // A weak pointer to the piece keeps this function, and must not keep the slab too.
            slab = nullptr;
          }};
}

static Buffer allocatePiece(int64_t bytes) {
  // Never destroyed, as other threads may go on while the process exits.
  static auto &current = *new std::weak_ptr<std::byte>;
  static int64_t used = 0;

  // These are declared before the lock, so that their memory is freed after unlocking.
  Buffer slab, unusedEnd;
  std::unique_lock lock(getBookkeepingMutex());
  slab = current.lock();
  if (!slab || used + bytes > slabBytes) {
    if (slab)
      unusedEnd = makePiece(slab, std::exchange(used, slabBytes), slabBytes);
    lock.unlock();
    slab = allocateBuffer(slabBytes);
    lock.lock();
    current = slab;
    used = 0;
  }
  used += bytes;
  return makePiece(slab, used - bytes, used);
}

Buffer rushlight::moveToHugePages(Buffer buffer, int64_t bytes) {
  // A smaller buffer is soon read, and a larger one lies mostly on huge pages already.
  constexpr int64_t leastBytes = 4 << 10, mostBytes = 2 * hugePageBytes;
  if (bytes < leastBytes || bytes > mostBytes || bytes % hugePageBytes == 0)
    return buffer;
  Buffer piece = allocatePiece(roundUp(bytes, bufferAlignment));
  std::memcpy(piece.get(), buffer.get(), bytes);
  return piece;
}
