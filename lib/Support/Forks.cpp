#include "rushlight/Support/Forks.h"

#include <atomic>
#include <pthread.h>

using namespace rushlight;

static std::atomic<int> forkDepth, delayingThreads;
/// How many ForkDelays this thread holds. A fork does not wait for those of its own thread.
static thread_local int ownDelays;
/// A waiting fork holds the turnstile, so that new delays cannot put it off for ever.
static std::mutex turnstile, bookkeepingMutex, interningMutex;

/// One handler takes all the locks, so that their order is fixed: the work that delays a fork may
/// need the two mutexes before it can end.
static void prepareFork() {
  turnstile.lock();
  for (int count = delayingThreads; count > (ownDelays > 0 ? 1 : 0); count = delayingThreads)
    delayingThreads.wait(count);
  bookkeepingMutex.lock();
  interningMutex.lock();
}

static void finishFork() {
  interningMutex.unlock();
  bookkeepingMutex.unlock();
  turnstile.unlock();
}

[[maybe_unused]] static const int isWatching = pthread_atfork(prepareFork, finishFork, [] {
  finishFork();
  ++forkDepth;
});

int rushlight::getForkDepth() { return forkDepth.load(std::memory_order_relaxed); }
std::mutex &rushlight::getBookkeepingMutex() { return bookkeepingMutex; }
std::mutex &rushlight::getInterningMutex() { return interningMutex; }

ForkDelay::ForkDelay() {
  if (ownDelays++ > 0)
    return;
  std::lock_guard lock(turnstile);
  ++delayingThreads;
}

ForkDelay::~ForkDelay() {
  if (--ownDelays > 0)
    return;
  --delayingThreads;
  delayingThreads.notify_all();
}
