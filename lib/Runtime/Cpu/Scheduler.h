#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

namespace rushlight {

/// Divides the items of a launch among threads, with work stealing.
///
/// Each thread has a fixed share, the same as in the last call and so likely in its cache. It takes
/// that from the front in shrinking chunks. A thread that has finished steals from the back of the
/// others' shares, as cores seldom run equally fast.
class Scheduler {
public:
  /// `cycles` is an estimate for all items, and `setupCycles` for what each range of them adds.
  void start(int64_t itemCount, int64_t cycles, int64_t setupCycles, int maxThreads) {
    items = itemCount;
    threads =
        std::clamp<int64_t>(cycles / minCyclesPerThread, 1, std::min<int64_t>(maxThreads, items));
    double chunkCycles = std::max(double(setupCycles) * setupsPerChunk, minCyclesPerChunk);
    double chunks = std::min(double(cycles) / chunkCycles / threads, maxChunksPerShare);
    chunksPerShare = threads == 1 ? 1 : std::clamp<int64_t>(int64_t(chunks), 1, items / threads);
    if (shares.size() < threads)
      shares = std::vector<Share>(maxThreads);
    for (int thread = 0; thread < threads && chunksPerShare > 1; ++thread)
      shares[thread].remaining.store({0, int32_t(chunksPerShare)}, std::memory_order_relaxed);
  }

  /// How many threads the launch is worth.
  int getThreadCount() const { return threads; }

  /// Each thread calls this once. It calls `work(begin, end)` on ranges of items, until none is
  /// left.
  template <typename Work>
  void run(int thread, Work work) {
    auto runChunks = [&](int owner, Chunks chunks) {
      work(getFirstItem(owner * chunksPerShare + chunks.begin),
           getFirstItem(owner * chunksPerShare + chunks.end));
    };
    if (chunksPerShare == 1)
      return runChunks(thread, {0, 1});
    for (int step = 0; step < threads; ++step) {
      int owner = (thread + step) % threads;
      bool isOwn = owner == thread;
      std::atomic<Chunks> &remaining = shares[owner].remaining;
      for (Chunks old = remaining.load(); old.begin < old.end; old = remaining.load()) {
        // Whoever takes a half gets the odd chunk.
        int32_t middle = old.begin + (old.end - old.begin + (isOwn ? 1 : 0)) / 2;
        Chunks front = {old.begin, middle}, back = {middle, old.end};
        if (remaining.compare_exchange_weak(old, isOwn ? back : front))
          runChunks(owner, isOwn ? front : back);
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
    std::atomic<Chunks> remaining;
  };

  int64_t getFirstItem(int64_t chunk) const {
    int64_t chunks = threads * chunksPerShare;
    return items / chunks * chunk + items % chunks * chunk / chunks;
  }

  int64_t items = 0, chunksPerShare = 1;
  int threads = 1;
  std::vector<Share> shares;
};

} // namespace rushlight
