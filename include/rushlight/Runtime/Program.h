#pragma once

#include "rushlight/Runtime/Messenger.h"
#include "rushlight/Runtime/Plan.h"

#include <functional>
#include <span>

namespace rushlight {

class ThreadPool;

/// Gives the data of a weight, with exactly the type in its spec. The program drops a weight
/// as soon as it has packed it. One that it also keeps, as a tied embedding, is asked for twice, so
/// that the pages which packing has read can go.
using WeightSource = std::function<HostTensor(const WeightSpec &)>;

/// Is told how a call goes, on the calling thread. It may throw to end the call.
class CallObserver {
public:
  virtual ~CallObserver() = default;
  /// A launch that has no work to do is left out.
  virtual void beginLaunch() {}
  /// `launch` is an index into `Routine::launches`, and `integers` are those that the kernel got.
  virtual void endLaunch(size_t launch, std::span<const int64_t> integers, int threads) {}
  virtual void repeatLoop() {}
  /// Memory of the caller's for a result, or null. The result may yet end up elsewhere.
  virtual Buffer provideResult(size_t result, int64_t bytes) { return nullptr; }
};

/// Ends a call whose kernels have begun to run. The message says what may have been written.
class RunError : public Error {
public:
  using Error::Error;
};

/// A seed that differs each time.
uint64_t makeFreshSeed();

/// A compiled program with its weights, ready to be called.
class Program {
public:
  /// Loads the machine code and runs the load part of the plan. One that is split among ranks needs
  /// a messenger that outlives it. Throws Error.
  Program(CompiledProgram compiled, const WeightSource &weights, std::shared_ptr<ThreadPool> pool,
          Messenger *messenger = nullptr);
  ~Program();

  const Plan &getPlan() const;

  /// Calls `getPlan().functions[function]`. Inputs that the signature marks as written are updated
  /// in place. A result that is None has no data. Throws Error; inputs are checked before any
  /// kernel runs. `pool` takes the place of the one that the program was loaded with. Thread-safe.
  std::vector<HostTensor> call(size_t function, const std::vector<HostTensor> &inputs,
                               CallObserver *observer = nullptr, ThreadPool *pool = nullptr);

  /// Sets where the random ops go on from. Until then each process, and each fork, draws its own
  /// numbers. Thread-safe.
  void setSeed(uint64_t seed);
  /// Whether a function draws random numbers, and the program leaves the seed to its caller.
  bool wantsSeed(size_t function) const;

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace rushlight
