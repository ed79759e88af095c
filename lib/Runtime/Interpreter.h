#pragma once

#include "Cpu/Dealer.h"
#include "Cpu/KernelLibrary.h"
#include "Recycling.h"
#include "rushlight/Runtime/Cpu/GuardPages.h"
#include "rushlight/Runtime/Program.h"

namespace rushlight {

/// What all calls of a program share.
struct Environment {
  Plan plan;
  KernelLibrary kernels;
  Messenger *messenger;
  std::vector<Buffer> globals;
  GuardSide guardSide = getGuardSide();
};

/// Runs routines, one at a time.
class Interpreter {
public:
  explicit Interpreter(Environment &environment) : environment(environment) {}

  void load(const WeightSource &weights, ThreadPool &pool);
  std::vector<HostTensor> call(const Function &function, const std::vector<HostTensor> &inputs,
                               CallObserver *observer, ThreadPool &pool);

private:
  void runCall(const Function &function, const SymbolValues &symbols,
               const std::vector<HostTensor> &inputs, CallObserver *observer);
  void run(const Routine &routine, const std::vector<HostTensor> &inputs,
           const WeightSource &weights, CallObserver *observer = nullptr);
  Buffer allocateInLoad(BufferId buffer, int64_t bytes);
  /// Replaces what loading has computed by another program's copy, if there is one.
  Buffer share(BufferId buffer);
  void numberResults(const Function &function);
  Buffer allocateInCall(BufferId buffer, int64_t bytes, CallObserver *observer);
  Buffer allocate(int64_t bytes, bool isLoading);
  /// The tensor's data, or with guard pages a copy.
  Buffer admit(const HostTensor &tensor) const;
  std::byte *locate(Launch::Pointer pointer) const;
  void launchObserved(const Routine &routine, size_t number, CallObserver &observer);
  void launch(const Launch &launch);
  void exchange(const Exchange &exchange);
  [[noreturn]] void raise(const Message &message, std::optional<int64_t> last = std::nullopt);

  Environment &environment;
  std::vector<int64_t> registers, arguments;
  std::vector<Buffer> buffers;
  /// The size of each buffer that loading has allocated.
  std::vector<int64_t> loadedBytes;
  /// For each buffer of the running function, which result it is, or -1.
  std::vector<int32_t> resultNumbers;
  std::vector<KernelNotes> notes;
  std::vector<Parcel> parcels;
  /// These two are lent for one routine.
  ThreadPool *threads = nullptr;
  Workspaces memory;
  Dealer dealer;
  bool hasLaunched = false;
};

} // namespace rushlight
