#include "../../lib/Runtime/Cpu/Scheduler.h"

#include <gtest/gtest.h>

#include <thread>

using namespace rushlight;

TEST(Scheduler, RunsEachItemOnce) {
  Scheduler scheduler;
  for (int64_t items : {1, 2, 7, 64, 1000, 100'003})
    for (int threads : {1, 2, 5}) {
      scheduler.start(items, /*cycles=*/1'000'000'000, /*setupCycles=*/0, threads);
      std::vector<std::atomic<int>> counts(items);
      auto work = [&](int64_t begin, int64_t end) {
        EXPECT_LT(begin, end);
        for (int64_t item = begin; item < end; ++item)
          ++counts[item];
      };
      {
        std::vector<std::jthread> workers;
        for (int thread = 0; thread < scheduler.getThreadCount(); ++thread)
          workers.emplace_back([&, thread] { scheduler.run(thread, work); });
      }
      EXPECT_EQ(std::count(counts.begin(), counts.end(), 1), items);
    }
}

TEST(Scheduler, LetsAFastThreadTakeOver) {
  Scheduler scheduler;
  scheduler.start(1000, 1'000'000'000, 0, 2);
  int64_t done = 0;
  scheduler.run(1, [&](int64_t begin, int64_t end) { done += end - begin; });
  EXPECT_EQ(done, 1000);
}

TEST(Scheduler, KeepsSharesWholeWhenSetupIsCostly) {
  Scheduler scheduler;
  scheduler.start(1000, 1'000'000, 100'000, 2);
  std::vector<std::pair<int64_t, int64_t>> runs;
  scheduler.run(1, [&](int64_t begin, int64_t end) { runs.emplace_back(begin, end); });
  EXPECT_EQ(runs, decltype(runs)({{500, 1000}}));
}
