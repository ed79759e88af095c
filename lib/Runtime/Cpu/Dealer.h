#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

namespace rushlight {

/// Deals the items of a launch out to threads.
///
/// Each thread has a fixed share, the same as in the last call and so likely in its cache. It takes
/// that from the front in shrinking chunks. A thread that has finished takes from the back of the
/// others' shares, as cores seldom run equally fast.
class Dealer {
public:
  /// `cycles` is an estimate for all items, and `setupCycles` for what each run of them adds.
  void start(int64_t itemCount, int64_t cycles, int64_t setupCycles, int threads) {
    items = itemCount;
    parts = std::clamp<int64_t>(cycles / minCyclesPerThread, 1, std::min<int64_t>(threads, items));
    double chunkCycles = std::max(double(setupCycles) * setupsPerChunk, minCyclesPerChunk);
    double chunks = std::min(double(cycles) / chunkCycles / parts, maxChunksPerShare);
    chunksPerShare = parts == 1 ? 1 : std::clamp<int64_t>(int64_t(chunks), 1, items / parts);
    if (shares.size() < parts)
      shares = std::vector<Share>(threads);
    for (int part = 0; part < parts && chunksPerShare > 1; ++part)
      shares[part].left.store({0, int32_t(chunksPerShare)}, std::memory_order_relaxed);
  }

  int getParts() const { return parts; }

  /// Calls `work(begin, end)` on runs of items, until none is left.
  template <typename Work>
  void deal(int part, Work work) {
    auto run = [&](int owner, Chunks chunks) {
      work(getItem(owner * chunksPerShare + chunks.begin),
           getItem(owner * chunksPerShare + chunks.end));
    };
    if (chunksPerShare == 1)
      return run(part, {0, 1});
    for (int step = 0; step < parts; ++step) {
      int owner = (part + step) % parts;
      std::atomic<Chunks> &left = shares[owner].left;
      for (Chunks old = left.load(); old.begin < old.end; old = left.load()) {
        int32_t middle = step == 0 ? old.begin + (old.end - old.begin + 1) / 2
                                   : old.begin + (old.end - old.begin) / 2;
        Chunks front = {old.begin, middle}, back = {middle, old.end};
        if (left.compare_exchange_weak(old, step == 0 ? back : front))
          run(owner, step == 0 ? front : back);
      }
    }
  }

private:
  /// Less work than this does not repay handing it to another core.
  static constexpr int64_t minCyclesPerThread = 6'000;
  static constexpr double minCyclesPerChunk = 50'000, setupsPerChunk = 20, maxChunksPerShare = 64;

  struct alignas(8) Chunks {
    int32_t begin, end;
  };
  struct alignas(128) Share {
    std::atomic<Chunks> left;
  };

  int64_t getItem(int64_t chunk) const {
    int64_t chunks = parts * chunksPerShare;
    return items / chunks * chunk + items % chunks * chunk / chunks;
  }

  int64_t items = 0, chunksPerShare = 1;
  int parts = 1;
  std::vector<Share> shares;
};

} // namespace rushlight
