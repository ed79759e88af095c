#pragma once

#include "rushlight/Runtime/Plan.h"

#include <functional>
#include <span>

namespace rushlight {

class ThreadPool;

/// Gives the data of a weight, with exactly the type in its spec. It is called at most once for
/// each, in the order of use; the program drops a weight as soon as it has packed it.
using WeightSource = std::function<HostTensor(const WeightSpec &)>;

/// Is told, on the calling thread, of each launch that has work to do.
class LaunchObserver {
public:
  virtual ~LaunchObserver() = default;
  virtual void beginLaunch() = 0;
  /// `launch` is an index into `Routine::launches`, and `integers` are those that the kernel got.
  virtual void endLaunch(size_t launch, std::span<const int64_t> integers, int threads) = 0;
};

/// A compiled program with its weights, ready to be called.
class Program {
public:
  /// Loads the machine code and runs the load part of the plan. Throws Error.
  Program(CompiledProgram compiled, const WeightSource &weights, std::shared_ptr<ThreadPool> pool);
  ~Program();

  const Plan &getPlan() const;

  /// Calls `getPlan().functions[function]`. Inputs that the signature marks as written are updated
  /// in place. A result that is None has no data. Throws Error; inputs are checked before any
  /// kernel runs. Thread-safe.
  std::vector<HostTensor> call(size_t function, const std::vector<HostTensor> &inputs,
                               LaunchObserver *observer = nullptr);

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace rushlight
