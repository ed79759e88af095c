#pragma once

#include "rushlight/Runtime/Device.h"
#include "rushlight/Runtime/Signature.h"
#include "rushlight/Runtime/StridedTensor.h"
#include "rushlight/Support/Error.h"

namespace rushlight {

/// The inputs of one call. A caller's memory is lent to the program where it is dense. Any other is
/// copied, and copied back if the program writes it. An input that is None needs no value.
class CallInputs {
public:
  /// `names`, if given, are what errors call the inputs. Both must outlive this object.
  explicit CallInputs(const Signature &signature, std::span<const std::string> names = {});

  /// Gives a value that the caller does not look at again.
  void give(size_t number, HostTensor tensor) { tensors[number] = std::move(tensor); }
  /// Takes the caller's memory. The tensor must outlive this object. Outside the CPU's memory it
  /// must be dense, or this throws an Error for `reject`.
  void borrow(size_t number, const StridedTensor &tensor, runtime::DeviceId device = {});
  /// Throws the error again with the input named. Its message must be worded to follow that name.
  [[noreturn]] void reject(size_t number, const Error &error) const;

  /// What the program is called with. The first use makes the copies, and throws Error, of the kind
  /// `AliasedArguments`, if writing one element would change another.
  /// Only the host's memory can be read through it.
  const std::vector<HostTensor> &lend();
  /// The same, each with its device.
  std::vector<runtime::DeviceTensor> lendWithDevices();
  /// Throws Error if any input is not in the CPU's memory.
  void requireOnCpu() const;
  /// Brings what the program wrote to the caller's memory.
  void takeBack() const;

private:
  std::string describe(size_t number) const;
  bool isOnCpu(size_t number) const;
  void requireNoAliases() const;

  const Signature &signature;
  std::span<const std::string> names;
  std::vector<TensorUse> uses;
  std::vector<HostTensor> tensors;
  /// Empty while all are on the CPU.
  std::vector<runtime::DeviceId> devices;
  bool isLent = false;
};

/// Unlike a mapped file, the copy is aligned, and on huge pages if it is large.
HostTensor copyToFreshMemory(const HostTensor &tensor);

} // namespace rushlight
