#include "rushlight/Runtime/Memory.h"

#include "Cpu/Recycling.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <sys/mman.h>
#include <unistd.h>

using namespace rushlight;

static int64_t roundUp(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// Only buffers on huge pages are counted, as the smaller ones add little.
static std::atomic<int64_t> bytesInUse;

void rushlight::failForMemory(std::string_view what, int64_t bytes) {
  constexpr uint64_t megabyte = 1'000'000;
  uint64_t used = bytesInUse / megabyte;
  fail(ErrorKind::OutOfMemory,
       "out of memory: {} needs {} MB{}, and this process may use {} MB in all", what,
       (uint64_t(bytes) + megabyte - 1) / megabyte,
       used > 0 ? format(" beyond the {} MB in use", used) : "", getMemoryLimit() / megabyte);
}

void rushlight::requireMemory(std::string_view what, int64_t bytes) {
  auto fits = [&] { return bytes >= 0 && bytes <= getMemoryLimit() - bytesInUse; };
  if (!fits())
    releaseIdleMemory();
  if (!fits())
    failForMemory(what, bytes);
}

static Buffer mapHugePages(int64_t bytes) {
  static const int64_t pageBytes = sysconf(_SC_PAGESIZE);
  requireMemory("a buffer", bytes);
  int64_t length = roundUp(bytes, pageBytes), reserved = length + hugePageBytes;
  auto map = [&] {
    return mmap(nullptr, reserved, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  };
  void *mapping = map();
  if (mapping == MAP_FAILED) {
    releaseIdleMemory();
    mapping = map();
  }
  if (mapping == MAP_FAILED)
    failForMemory("a buffer", bytes);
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
  // glibc's `aligned_alloc` cannot reuse a freed buffer for another of its size, as it looks for a
  // larger one. Loading would then leave a hole in the heap for each small weight.
  void *memory = std::malloc(roundUp(bytes, bufferAlignment) + bufferAlignment);
  if (!memory)
    failForMemory("a buffer", bytes);
  return {reinterpret_cast<std::byte *>(roundUp(intptr_t(memory), bufferAlignment)),
          [memory](std::byte *) { std::free(memory); }};
}
