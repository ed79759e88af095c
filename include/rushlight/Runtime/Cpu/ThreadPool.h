#pragma once

#include <atomic>
#include <functional>
#include <memory>

namespace rushlight {

/// `RUSHLIGHT_THREADS` if it is set, else the physical cores that affinity and cgroups allow.
/// Throws Error if the variable is not a positive number.
int getDefaultThreadCount();

/// Whether `RUSHLIGHT_THREADS` is set.
bool isThreadCountSet();

/// The most threads that can run at once, given the quota of cgroups and the other ranks on this
/// machine. It is `ThreadPool::maxThreads` if there are neither.
int getThreadAllowance();

/// Runs the parts of one job at a time on the calling thread and on workers.
///
/// Workers spin briefly after a job, because the next kernel usually follows within microseconds,
/// and then sleep. Part `i` prefers thread `i`, whose cache holds what part `i` last touched, but
/// any idle thread may take it, so a job never waits for a worker that is asleep or descheduled.
/// A caller that finds the pool busy runs its job alone. A forked child starts its own workers.
class ThreadPool {
public:
  static constexpr int maxThreads = 1024;

  explicit ThreadPool(int threads);
  ~ThreadPool();

  /// The process's one pool of that size, as programs would otherwise spin against each other.
  static std::shared_ptr<ThreadPool> share(int threads);

  int getThreadCount() const;

  /// Calls `work(part)` once for each part in [0, parts), and returns when all are done. Requires
  /// `parts <= getThreadCount()`, and that `work` does not throw. All parts round, and treat
  /// subnormal numbers, as the calling thread does.
  void run(int parts, const std::function<void(int)> &work);

private:
  struct Workers;
  int threadCount;
  std::atomic<Workers *> workers;
};

} // namespace rushlight
