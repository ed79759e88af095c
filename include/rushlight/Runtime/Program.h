#pragma once

#include "rushlight/Runtime/Device.h"
#include "rushlight/Runtime/Messenger.h"
#include "rushlight/Runtime/Plan.h"

#include <functional>
#include <span>

namespace rushlight {

/// Gives the data of a weight, with exactly the type in its spec. The program drops a weight
/// as soon as it has packed it. One that it also keeps, as a tied embedding, is asked for twice, so
/// that the pages which packing has read can go.
using WeightSource = std::function<HostTensor(const WeightSpec &)>;

/// Is told how a call goes, on the calling thread. It may throw to end the call.
class CallObserver {
public:
  virtual ~CallObserver() = default;
  /// Whether the next two are called. If so, the call waits for each launch to end.
  virtual bool timesLaunches() const { return false; }
  /// `launch` is an index into `Routine::launches`. One that has no work to do is left out.
  virtual void beginLaunch(size_t launch) {}
  /// `integers` are those that the kernel got.
  virtual void endLaunch(size_t launch, std::span<const int64_t> integers, int threads) {}
  virtual void repeatLoop() {}
  /// Memory of the caller's for a result, or null. For `Program::call` it is the host's, and the
  /// result may yet end up elsewhere. For `callOnDevice` it is the device's, and gets the result.
  virtual Buffer provideResult(size_t /*result*/, int64_t /*bytes*/) { return nullptr; }
};

/// A seed that differs each time.
uint64_t makeFreshSeed();

/// A compiled program with its weights on a device, ready to be called.
class Program {
public:
  /// Loads the machine code and runs the load part of the plan. One that is split among ranks needs
  /// a messenger that outlives it. Throws Error.
  Program(CompiledProgram compiled, const WeightSource &weights,
          std::shared_ptr<runtime::Device> device, Messenger *messenger = nullptr);
  ~Program();

  const Plan &getPlan() const;
  runtime::Device &getDevice() const;

  /// Calls `getPlan().functions[function]`. Inputs that the signature marks as written are updated
  /// in place. A result that is None has no data. If the device has memory of its own, tensors are
  /// copied there and back. `device` runs this call in place of the program's own, and must have
  /// the same id. Thread-safe.
  ///
  /// Throws Error. Inputs are checked before any kernel runs. Once one has, the error's kind is
  /// Fault, and its message says what may have been written.
  std::vector<HostTensor> call(size_t function, const std::vector<HostTensor> &inputs,
                               CallObserver *observer = nullptr, runtime::Device *device = nullptr);

  /// The same without copies: tensors must be on the program's device, and results stay there.
  /// Scalars go in and out on the CPU, as they do in PyTorch. An empty tensor needs no data. Unless
  /// it has a fault to look for, the call may return before its kernels have run.
  std::vector<runtime::DeviceTensor> callOnDevice(size_t function,
                                                  const std::vector<runtime::DeviceTensor> &inputs,
                                                  CallObserver *observer = nullptr,
                                                  runtime::Device *device = nullptr);

  /// Seeds the random ops. Until then each process, and each fork, draws its own numbers.
  /// Thread-safe.
  void setSeed(uint64_t seed);
  /// Whether a function draws random numbers, and the program leaves the seed to its caller.
  bool wantsSeed(size_t function) const;

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace rushlight
