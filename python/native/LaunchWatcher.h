/// Shows the launches of a call to `torch.profiler`, and to `recordCalls`.
#pragma once

#include "Caller.h"

#include <chrono>

namespace rushlight::python {

/// The name of the kernel of each launch, such as `rushlight.matmul3`.
std::vector<std::string> listKernels(const Plan &plan, size_t function);

/// Runs `work`. Gives its milliseconds, and the calls that this thread has made meanwhile, in the
/// form that python/rushlight/_native.pyi describes.
nb::tuple recordCalls(const nb::callable &work);

/// Watches one call, and leaves it alone unless someone is looking. It is made, finished and
/// destroyed with the GIL.
class LaunchWatcher : public CallObserver {
public:
  using Clock = std::chrono::steady_clock;

  struct Event {
    size_t launch;
    Clock::duration time;
    std::vector<int64_t> integers;
  };

  explicit LaunchWatcher(const Caller &caller);
  ~LaunchWatcher() override;

  /// For a call that has succeeded.
  void finish(const std::vector<HostTensor> &inputs);

private:
  bool timesLaunches() const final { return isRecorded || rangeType.is_valid(); }
  void beginLaunch(size_t launch) final;
  void endLaunch(size_t launch, std::span<const int64_t> integers, int threads) final;
  /// Lets Ctrl-C end a loop that never would.
  void repeatLoop() final;
  void closeRange() noexcept;

  const Caller &caller;
  bool isRecorded;
  std::vector<Event> events;
  Clock::time_point start, nextLook;
  /// PyTorch's class for a named span of time, if its profiler is on, and the one that is open.
  nb::object rangeType, range;
};

} // namespace rushlight::python
