#pragma once

#include "Dealer.h"
#include "KernelLibrary.h"
#include "rushlight/Runtime/Program.h"

namespace rushlight {

/// What all calls of a program share.
struct Environment {
  Plan plan;
  KernelLibrary kernels;
  std::shared_ptr<ThreadPool> threads;
  std::vector<Buffer> globals;
  BufferPool results;
};

/// Runs routines, one at a time. It keeps its memory from one to the next.
class Interpreter {
public:
  explicit Interpreter(Environment &environment) : environment(environment) {}

  void load(const WeightSource &weights);
  std::vector<HostTensor> call(const Function &function, const std::vector<HostTensor> &inputs,
                               LaunchObserver *observer);

private:
  /// Memory that only grows.
  struct Workspace {
    Buffer buffer;
    int64_t bytes = -1;

    void reserve(int64_t needed);
  };

  void run(const Routine &routine, const std::vector<HostTensor> &inputs,
           const WeightSource &weights, LaunchObserver *observer = nullptr);
  void launchObserved(const Routine &routine, size_t number, LaunchObserver &observer);
  void launch(const Launch &launch);
  [[noreturn]] void raise(const Message &message, std::optional<int64_t> last = std::nullopt);

  Environment &environment;
  std::vector<int64_t> registers, arguments;
  std::vector<Buffer> buffers;
  std::vector<Fault> faults;
  Workspace arena, scratch;
  Dealer dealer;
};

} // namespace rushlight
