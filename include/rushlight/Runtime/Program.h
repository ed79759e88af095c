#pragma once

#include "rushlight/Runtime/Plan.h"

#include <functional>

namespace rushlight {

class ThreadPool;

/// Gives the data of a weight, with exactly the type in its spec. It is called at most once for
/// each, in the order of use; the program drops a weight as soon as it has packed it.
using WeightSource = std::function<HostTensor(const WeightSpec &)>;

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
  std::vector<HostTensor> call(size_t function, const std::vector<HostTensor> &inputs);

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace rushlight
