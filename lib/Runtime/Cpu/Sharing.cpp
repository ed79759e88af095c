#include "Sharing.h"

#include "rushlight/Support/Forks.h"

#include <cstring>
#include <map>
#include <string>

using namespace rushlight;

/// A hash of a few places, so that loading need not read every weight once more.
static size_t hashSamples(const Buffer &buffer, int64_t bytes) {
  constexpr int64_t sampleCount = 64, sampleBytes = 64;
  std::string samples;
  for (int64_t sample = 0; sample < sampleCount; ++sample)
    samples.append(reinterpret_cast<const char *>(buffer.get()) + bytes / sampleCount * sample,
                   sampleBytes);
  return std::hash<std::string>()(samples);
}

Buffer rushlight::shareEqualBuffer(Buffer buffer, int64_t bytes) {
  constexpr int64_t leastBytes = 64 << 10;
  if (bytes < leastBytes)
    return buffer;
  static auto &known = *new std::map<std::pair<int64_t, size_t>, std::weak_ptr<std::byte>>;
  static size_t countAfterSweep = 0;

  std::pair key(bytes, hashSamples(buffer, bytes));
  std::unique_lock lock(getBookkeepingMutex());
  if (known.size() > 2 * countAfterSweep) {
    std::erase_if(known, [](const auto &entry) { return entry.second.expired(); });
    countAfterSweep = known.size();
  }
  Buffer earlier = known[key].lock();
  if (!earlier)
    known[key] = buffer;
  lock.unlock();
  return earlier && std::memcmp(earlier.get(), buffer.get(), bytes) == 0 ? earlier : buffer;
}
