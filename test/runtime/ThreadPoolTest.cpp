#include "rushlight/Runtime/Cpu/ThreadPool.h"

#include "Testing.h"
#include "rushlight/Runtime/Cpu/Affinity.h"
#include "rushlight/Support/FloatMode.h"

#include <sys/wait.h>
#include <thread>

using namespace rushlight;
using namespace std::chrono_literals;

static bool runsEachPartOnce(ThreadPool &pool, int jobs) {
  for (int job = 0; job < jobs; ++job) {
    std::vector<int> calls(job % (pool.getThreadCount() + 1));
    pool.run(calls.size(), [&](int part) { ++calls[part]; });
    if (std::ranges::count(calls, 1) != calls.size())
      return false;
  }
  return true;
}

/// Returns only if two threads take part.
static void meet(ThreadPool &pool) {
  std::atomic<int> arrived = 0;
  pool.run(2, [&](int) {
    for (++arrived; arrived < 2;)
      std::this_thread::yield();
  });
}

TEST(ThreadPool, RunsEachPartOnce) {
  for (int threads : {1, 2, 3, 64}) {
    ThreadPool pool(threads);
    EXPECT_TRUE(runsEachPartOnce(pool, 2000)) << threads;
  }
}

TEST(ThreadPool, TakesConcurrentAndNestedCallers) {
  ThreadPool pool(3);
  std::jthread other([&] { EXPECT_TRUE(runsEachPartOnce(pool, 2000)); });
  pool.run(3, [&](int) { EXPECT_TRUE(runsEachPartOnce(pool, 2000)); });
}

TEST(ThreadPool, SleepsWhenIdleAndWakesAgain) {
  ThreadPool pool(2);
  meet(pool);
  std::clock_t before = std::clock();
  std::this_thread::sleep_for(200ms);
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);
  meet(pool);
}

TEST(ThreadPool, RoundsAsItsCallerDoes) {
  ThreadPool pool(2);
  DefaultFloatMode restored;
  for (int rounding : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(rounding);
    std::atomic<int> arrived = 0;
    pool.run(2, [&](int) {
      volatile float one = 1;
      EXPECT_EQ(one + 1e-10F > 1, rounding == FE_UPWARD);
      for (++arrived; arrived < 2;)
        std::this_thread::yield();
    });
  }
}

TEST(ThreadPool, LeavesOtherRanksTheirShare) {
  int alone = getDefaultThreadCount();
  setenv("MPI_LOCALNRANKS", "2", true);
  EXPECT_EQ(getDefaultThreadCount(), std::max(alone / 2, 1));
  unsetenv("MPI_LOCALNRANKS");

  setenv("PMIX_RANK", "0", true);
  setenv("SLURM_STEP_TASKS_PER_NODE", "2(x3),1", true);
  for (auto [node, ranks] : {std::pair("2", 2), std::pair("3", 1)}) {
    setenv("SLURM_NODEID", node, true);
    EXPECT_EQ(getDefaultThreadCount(), std::max(alone / ranks, 1)) << node;
  }
  for (const char *variable : {"PMIX_RANK", "SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID"})
    unsetenv(variable);
}

TEST(ThreadPool, HasWorkersAfterFork) {
  auto pool = std::make_unique<ThreadPool>(2);
  pid_t child = fork();
  if (child == 0) {
    alarm(20);
    meet(*pool);
    pool.reset();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(ThreadPool, TakesItsDefaultSizeFromTheEnvironment) {
  setenv("RUSHLIGHT_THREADS", "5", true);
  EXPECT_EQ(getDefaultThreadCount(), 5);
  setenv("RUSHLIGHT_THREADS", "5x", true);
  EXPECT_ERROR(getDefaultThreadCount(), "RUSHLIGHT_THREADS is '5x'");
  unsetenv("RUSHLIGHT_THREADS");
  EXPECT_GE(getDefaultThreadCount(), 1);
  EXPECT_LE(getDefaultThreadCount(), getAllowedCpus().size());
}
