#include "rushlight/Runtime/Cpu/ThreadPool.h"

#include "rushlight/Runtime/Cpu/Affinity.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Support/FloatMode.h"
#include "rushlight/Support/Forks.h"

#include <chrono>
#include <linux/futex.h>
#include <map>
#include <optional>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>

using namespace rushlight;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Long enough to outlast the serial kernels between two parallel ones.
static constexpr auto spinTimeBeforeSleep = 1ms;
/// A spinning thread offers its core this often, in case the thread it waits for needs one.
static constexpr auto spinTimeBeforeYield = 20us;

static void relaxCore() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

static void callFutex(std::atomic<int> &word, int operation, int value) {
  syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

namespace {
/// The mailbox of one part. All that passes between the caller and a worker is on this one cache
/// line, padded to two because cores fetch lines in pairs.
struct alignas(128) Slot {
  enum State { Idle, Posted, Running };

  std::atomic<State> state = Idle;
  std::atomic<int> isAsleep = false;
  const std::function<void(int)> *work = nullptr;
  FloatMode floatMode = 0;

  void wake() {
    if (isAsleep && isAsleep.exchange(false))
      callFutex(isAsleep, FUTEX_WAKE_PRIVATE, 1);
  }
};
} // namespace

struct ThreadPool::Workers {
  explicit Workers(int threadCount);
  ~Workers() { stop(); }

  void run(int parts, const std::function<void(int)> &work);
  void serve(int part);
  bool tryToRun(int part);
  void stop();

  /// Returns whether `isReady` came true within `limit`.
  template <typename Condition>
  bool spinUntil(Condition isReady, Clock::duration limit) const;

  const int forkDepth = getForkDepth();
  const bool isOversubscribed;
  std::vector<Slot> slots;
  std::vector<std::thread> threads;
  std::atomic<bool> isStopping = false;
  alignas(Slot) std::atomic<bool> isBusy = false;
};

ThreadPool::Workers::Workers(int threadCount)
    : isOversubscribed(threadCount > getAllowedCpus().size()), slots(threadCount) {
  try {
    for (int part = 1; part < threadCount; ++part)
      unbind(threads.emplace_back(&Workers::serve, this, part));
  } catch (const std::system_error &error) {
    stop();
    fail("cannot start {} threads: {}; ask for fewer", threadCount, error.what());
  }
}

void ThreadPool::Workers::stop() {
  isStopping = true;
  for (Slot &slot : slots)
    slot.wake();
  for (std::thread &thread : threads)
    thread.join();
}

template <typename Condition>
bool ThreadPool::Workers::spinUntil(Condition isReady, Clock::duration limit) const {
  std::optional<Clock::time_point> start, lastYield;
  while (true) {
    for (int spin = 0; spin < (isOversubscribed ? 1 : 64); ++spin) {
      if (isReady())
        return true;
      relaxCore();
    }
    Clock::time_point now = Clock::now();
    if (!start)
      start = lastYield = now;
    if (now - *start > limit)
      return false;
    if (isOversubscribed || now - *lastYield > spinTimeBeforeYield) {
      std::this_thread::yield();
      lastYield = now;
    }
  }
}

bool ThreadPool::Workers::tryToRun(int part) {
  Slot &slot = slots[part];
  Slot::State expected = Slot::Posted;
  if (slot.state.load(std::memory_order_relaxed) != expected ||
      !slot.state.compare_exchange_strong(expected, Slot::Running, std::memory_order_acquire))
    return false;
  if (slot.floatMode != getFloatMode())
    setFloatMode(slot.floatMode);
  (*slot.work)(part);
  slot.state.store(Slot::Idle, std::memory_order_release);
  return true;
}

void ThreadPool::Workers::serve(int part) {
  Slot &slot = slots[part];
  auto isWanted = [&] { return slot.state == Slot::Posted || isStopping; };
  while (!isStopping) {
    if (spinUntil(isWanted, spinTimeBeforeSleep)) {
      // It takes over only the parts right after its own. If each worker scanned all slots, they
      // would contend for their cache lines.
      for (int next = part; next < slots.size() && tryToRun(next); ++next)
        ;
      continue;
    }
    slot.isAsleep = true;
    if (!isWanted())
      callFutex(slot.isAsleep, FUTEX_WAIT_PRIVATE, true);
    slot.isAsleep = false;
  }
}

void ThreadPool::Workers::run(int parts, const std::function<void(int)> &work) {
  FloatMode floatMode = getFloatMode();
  for (int part = 1; part < parts; ++part) {
    slots[part].work = &work;
    slots[part].floatMode = floatMode;
    slots[part].state.store(Slot::Posted, std::memory_order_release);
  }
  // Either a worker that is falling asleep sees its part, or `wake` sees that it sleeps.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (int part = 1; part < parts; ++part)
    slots[part].wake();
  work(0);
  for (int part = 1; part < parts; ++part)
    tryToRun(part);
  for (int part = 1; part < parts; ++part)
    spinUntil([&] { return slots[part].state == Slot::Idle; }, Clock::duration::max());
}

ThreadPool::ThreadPool(int threads) : threadCount(threads) {
  if (threads < 1 || threads > maxThreads)
    fail("the number of threads must be from 1 to {}, but is {}", maxThreads, threads);
  workers = new Workers(threads);
}

// Workers from before a fork are left allocated: their threads are gone and cannot be joined.
ThreadPool::~ThreadPool() {
  if (workers.load()->forkDepth == getForkDepth())
    delete workers;
}

std::shared_ptr<ThreadPool> ThreadPool::share(int threads) {
  // It has a mutex of its own, because starting threads is slow and takes the loader's lock.
  ForkDelay whileLocked;
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  // Never destroyed, as other threads may go on while the process exits.
  static auto &pools = *new std::map<int, std::weak_ptr<ThreadPool>>;
  std::shared_ptr<ThreadPool> pool = pools[threads].lock();
  if (!pool)
    pools[threads] = pool = std::make_shared<ThreadPool>(threads);
  return pool;
}

int ThreadPool::getThreadCount() const { return threadCount; }

void ThreadPool::run(int parts, const std::function<void(int)> &work) {
  RUSHLIGHT_ASSERT(parts <= threadCount);
  Workers *current = workers;
  if (current->forkDepth != getForkDepth()) {
    auto fresh = std::make_unique<Workers>(threadCount);
    if (workers.compare_exchange_strong(current, fresh.get()))
      current = fresh.release();
  }
  if (parts > 1 && !current->isBusy.exchange(true, std::memory_order_acquire)) {
    current->run(parts, work);
    current->isBusy.store(false, std::memory_order_release);
    return;
  }
  for (int part = 0; part < parts; ++part)
    work(part);
}
