#include "rushlight/Support/Forks.h"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <sys/wait.h>
#include <thread>

using namespace rushlight;
using namespace std::chrono_literals;

TEST(Forks, WaitForDelaysThatStillNeedTheMutexes) {
  std::atomic<bool> isDone = false;
  std::latch hasBegun(1), hasForked(1);
  std::jthread worker([&] {
    {
      ForkDelay outer;
      hasBegun.count_down();
      std::this_thread::sleep_for(50ms);
      ForkDelay inner;
      std::scoped_lock lock(getBookkeepingMutex(), getInterningMutex());
      isDone = true;
    }
    // To ThreadSanitizer, a thread that ended before the fork is one that the child never joins.
    hasForked.wait();
  });
  hasBegun.wait();
  int depth = getForkDepth(), status = -1;
  pid_t child = fork();
  if (child == 0) {
    alarm(20);
    ForkDelay own;
    _exit(isDone && getForkDepth() == depth + 1 ? 0 : 1);
  }
  hasForked.count_down();
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}
