#include "../../lib/Runtime/Cpu/Dealer.h"

#include <gtest/gtest.h>

#include <thread>

using namespace rushlight;

TEST(Dealer, DealsEachItemOnce) {
  Dealer dealer;
  for (int64_t items : {1, 2, 7, 64, 1000, 100'003})
    for (int threads : {1, 2, 5}) {
      dealer.start(items, /*cycles=*/1'000'000'000, /*setupCycles=*/0, threads);
      std::vector<std::atomic<int>> counts(items);
      auto work = [&](int64_t begin, int64_t end) {
        EXPECT_LT(begin, end);
        for (int64_t item = begin; item < end; ++item)
          ++counts[item];
      };
      {
        std::vector<std::jthread> workers;
        for (int part = 0; part < dealer.getParts(); ++part)
          workers.emplace_back([&, part] { dealer.deal(part, work); });
      }
      EXPECT_EQ(std::count(counts.begin(), counts.end(), 1), items);
    }
}

TEST(Dealer, LetsAFastThreadTakeOver) {
  Dealer dealer;
  dealer.start(1000, 1'000'000'000, 0, 2);
  int64_t done = 0;
  dealer.deal(1, [&](int64_t begin, int64_t end) { done += end - begin; });
  EXPECT_EQ(done, 1000);
}

TEST(Dealer, KeepsSharesWholeWhenRunsAreCostly) {
  Dealer dealer;
  dealer.start(1000, 1'000'000, 100'000, 2);
  std::vector<std::pair<int64_t, int64_t>> runs;
  dealer.deal(1, [&](int64_t begin, int64_t end) { runs.emplace_back(begin, end); });
  EXPECT_EQ(runs, decltype(runs)({{500, 1000}}));
}
