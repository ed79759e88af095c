/// What the interpreter needs from the hardware that runs a program's kernels.
#pragma once

#include "rushlight/Runtime/HostTensor.h"

#include <optional>
#include <span>

namespace rushlight::runtime {

/// Names a device and its memory, as PyTorch does.
struct DeviceId {
  /// A string literal.
  std::string_view kind = "cpu";
  int index = 0;

  bool isCpu() const { return *this == DeviceId(); }
  bool operator==(const DeviceId &) const = default;
};

/// `cpu`, `cuda:1`.
std::string toString(const DeviceId &device);

/// Dense row-major elements in the memory of a device, which the host may be unable to touch.
/// Copies share the elements.
struct DeviceTensor {
  HostType type;
  Buffer data;
  DeviceId device;
};

/// Kernels that a device is ready to run.
struct LoadedCode {
  /// The kernels are valid for as long as this lives.
  std::shared_ptr<void> library;
  std::vector<void *> kernels;
};

/// A `Launch` of the plan, with values in place of registers. The spans last only until
/// `Stream::launch` returns.
struct KernelLaunch {
  /// One of `LoadedCode::kernels`.
  void *kernel;
  /// Addresses in the device's memory, and then integers.
  std::span<const int64_t> arguments;
  size_t pointerCount;
  /// At least 1.
  int64_t itemCount;
  std::span<const int64_t> configuration;
  /// Identifies the launch if it reports a fault.
  int64_t tag;
};

/// Data has broken one of a kernel's guards, as an index that is out of range does.
struct Fault {
  /// That of the launch.
  int64_t tag;
  /// An index into `Launch::faults`.
  int64_t guard;
  int64_t value;
};

/// The queue of one call. Launches run in order, but maybe only after `launch` has returned. One
/// thread at a time uses a stream, and ends with `synchronize`, `submit` or `cancel`.
class Stream {
public:
  virtual ~Stream() = default;

  /// Uninitialised memory for later launches. It may outlive the stream. Throws as
  /// `Device::allocate` does.
  virtual Buffer allocate(int64_t bytes) = 0;
  /// The same for the call's temporaries. Later calls on this stream may get the same memory.
  virtual Buffer allocateArena(int64_t bytes) = 0;
  /// Takes over a reference to a buffer, and drops it once the launches so far have ended.
  virtual void release(Buffer buffer) = 0;

  /// Returns how many threads share the work. Once a launch has reported a fault, those after it
  /// must have no effect, because they may write arguments or state.
  virtual int launch(const KernelLaunch &launch) = 0;
  /// Waits until all launches have ended. Returns the fault of the first that reported one, and
  /// forgets it.
  virtual std::optional<Fault> synchronize() = 0;
  /// Ends a call that has no fault to ask for. Its launches may run later, but before all further
  /// work of the device, which is then all that may reuse their buffers.
  virtual void submit() { synchronize(); }
  /// Drops the call's launches if none has begun, and tells whether it did.
  virtual bool cancel() { return false; }

  /// Whether the launches only go into a recording, which the caller replays as often as it likes.
  /// Such a stream cannot be synchronised, and keeps its memory for as long as it lives.
  virtual bool isCaptured() const { return false; }
};

/// Memory, and the means to run kernels on it. Several objects may stand for one device, and differ
/// only in how they run work, as with different numbers of threads. Thread-safe.
class Device {
public:
  Device(DeviceId id, bool usesHostMemory, int64_t inputAlignment = 1)
      : id(id), usesHostMemory(usesHostMemory), inputAlignment(inputAlignment) {}
  virtual ~Device() = default;

  const DeviceId id;
  /// Whether kernels work on any memory of the host in place, so that nothing needs copying.
  const bool usesHostMemory;
  /// Kernels need each buffer to start at a multiple of this power of two. Other inputs are copied.
  const int64_t inputAlignment;

  /// Uninitialised memory, which may outlive this object. Throws Error of the kind OutOfMemory.
  virtual Buffer allocate(int64_t bytes) = 0;
  /// Throws that error, on behalf of `what`, unless so many more bytes are to be had.
  virtual void requireMemory(std::string_view what, int64_t bytes) = 0;
  /// Frees what earlier calls have left for later ones.
  virtual void releaseIdleMemory() {}
  /// Takes a buffer that is never written again. It may return an older one with the same bytes.
  virtual Buffer shareConstant(Buffer buffer, int64_t /*bytes*/) { return buffer; }

  /// These follow all launches that were submitted, and come before all later ones. They are done
  /// with the host's memory when they return.
  virtual void copyToDevice(std::byte *target, const std::byte *source, int64_t bytes) = 0;
  virtual void copyToHost(std::byte *target, const std::byte *source, int64_t bytes) = 0;
  virtual void copyWithin(std::byte *target, const std::byte *source, int64_t bytes);
  virtual void fillWithZeros(std::byte *target, int64_t bytes);
  /// Returns when all that was submitted has run.
  virtual void wait() {}

  /// `code` is what this device's back end has generated. Throws Error.
  virtual LoadedCode loadCode(const std::string &code, std::span<const std::string> symbols) = 0;

  /// The stream must not outlive this object, unless it is closed.
  virtual std::unique_ptr<Stream> openStream() = 0;
  /// Lets a later call reuse the stream and its memory.
  virtual void closeStream(std::unique_ptr<Stream> stream) {}

  /// The elements in this device's memory: the tensor's own if it uses the host's, else a copy.
  Buffer upload(const HostTensor &tensor);
  /// The reverse, for a buffer of this device.
  HostTensor download(HostType type, Buffer data);
};

} // namespace rushlight::runtime
