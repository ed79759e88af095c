#include "Forks.h"

#include <atomic>
#include <pthread.h>

static std::atomic<int> forkDepth;
static std::mutex bookkeepingMutex;

static void watchForks() {
  [[maybe_unused]] static int isWatching =
      pthread_atfork([] { bookkeepingMutex.lock(); }, [] { bookkeepingMutex.unlock(); },
                     [] {
                       bookkeepingMutex.unlock();
                       ++forkDepth;
                     });
}

int rushlight::getForkDepth() {
  watchForks();
  return forkDepth.load(std::memory_order_relaxed);
}

std::mutex &rushlight::getBookkeepingMutex() {
  watchForks();
  return bookkeepingMutex;
}
