#pragma once

#include "rushlight/Runtime/Program.h"

namespace rushlight::runtime {

/// What all calls of a program share.
struct Environment {
  Plan plan;
  LoadedCode code;
  Messenger *messenger;
  std::vector<Buffer> globals;
  /// They hold the memory of calls that a caller may replay. The bookkeeping mutex guards the list.
  std::vector<std::unique_ptr<Stream>> capturedStreams;
};

/// Where the caller of a function has its tensors.
enum class CallerMemory : uint8_t { Host, Device };

/// Runs the routines of a plan on any device, one at a time. It must not be used after an error.
///
/// It runs ahead of the device, and looks for a fault only before a step that the device cannot
/// drop: reading a value, an exchange, replacing a global, repeating a loop, and the end.
class Interpreter {
public:
  explicit Interpreter(Environment &environment) : environment(environment) {}

  void load(Device &device, const WeightSource &weights);

  /// `inputs` are in the device's memory, but scalars in the host's. The results stay here until
  /// they are taken. Only a caller whose tensors are the host's always waits for the kernels.
  void call(Device &device, const Function &function, const SymbolValues &symbols,
            std::span<const Buffer> inputs, CallObserver *observer, CallerMemory callerMemory);
  /// These describe a result of the last call.
  HostType getType(const Routine::Result &result) const;
  const Buffer &getData(const Routine::Result &result) const { return buffers[result.buffer]; }
  /// The memory that the observer has given for a result, by its number, or null.
  const Buffer &getProvided(size_t result) const { return provided[result]; }
  void dropBuffers();

private:
  /// What is lent to the interpreter for one routine.
  struct Context {
    Device *device;
    const Routine *routine;
    /// Null unless the routine is the load part.
    const WeightSource *weights;
    std::span<const Buffer> inputs;
    CallObserver *observer;
    const Signature *signature;
    const SymbolValues *symbols;
    CallerMemory callerMemory;
  };

  /// An input that the program writes, but that kernels cannot use where it lies.
  struct WrittenCopy {
    size_t input;
    Buffer copy;
    int64_t bytes;
  };

  /// A launch with guards, which has yet to be asked for a fault.
  struct GuardedLaunch {
    const Launch *launch;
    /// Where the values for its messages start in `savedValues`. Registers may change meanwhile.
    size_t firstValue;
  };

  void bindRegisters(const Function &function, const SymbolValues &symbols);
  void numberResults(const Function &function);
  void requireCapturable() const;
  /// Returns or throws only when the stream has submitted or dropped all launches.
  void run();
  void interpret();
  void closeStream();

  void assign(Buffer &place, Buffer buffer);
  Buffer allocate(BufferId buffer, int64_t bytes);
  Buffer takeInput(size_t number);
  Buffer loadWeight(size_t number, bool isKept);
  void storeGlobal(size_t number, BufferId buffer);
  std::byte *locate(Launch::Pointer pointer) const;
  int64_t read(Launch::Pointer pointer);
  void launch(size_t number);
  void exchange(const Exchange &exchange);
  void repeatLoop();

  /// Waits for all launches, and throws the first fault.
  void synchronize();
  /// The same, but only if a launch may have a fault.
  void checkForFault();
  [[noreturn]] void failCheck(const Message &message) const;
  [[noreturn]] void failGuard(const Fault &fault) const;

  Environment &environment;
  Context context{};
  std::unique_ptr<Stream> stream;
  std::vector<int64_t> registers;
  std::vector<Buffer> buffers;
  /// The size of each buffer that loading has allocated.
  std::vector<int64_t> loadedBytes;
  /// For each buffer of the running function, which result it is, or -1.
  std::vector<int32_t> resultNumbers;
  std::vector<Buffer> provided;
  std::vector<WrittenCopy> writtenCopies;
  /// A launch's tag is its index in this list.
  std::vector<GuardedLaunch> guardedLaunches;
  std::vector<int64_t> savedValues;
  bool hasLaunched = false, hasReplacedState = false, timesLaunches = false;
  /// These are members only so that a call need not allocate them.
  std::vector<int64_t> launchValues;
  std::vector<Parcel> parcels;
};

} // namespace rushlight::runtime
