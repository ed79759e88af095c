#pragma once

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
  /// Takes the caller's memory. The tensor must outlive this object.
  void borrow(size_t number, const StridedTensor &tensor) { uses[number].tensor = &tensor; }
  /// Throws the error again with the input named. Its message must be worded to follow that name.
  [[noreturn]] void reject(size_t number, const Error &error) const;

  /// What the program is called with. The first use makes the copies, and throws Error, of the kind
  /// `AliasedArguments`, if writing one element would change another.
  const std::vector<HostTensor> &lend();
  /// Brings what the program wrote to the caller's memory.
  void takeBack() const;

private:
  std::string describe(size_t number) const;
  void requireNoAliases() const;

  const Signature &signature;
  std::span<const std::string> names;
  std::vector<TensorUse> uses;
  std::vector<HostTensor> tensors;
  bool isLent = false;
};

/// Unlike a mapped file, the copy is aligned, and on huge pages if it is large.
HostTensor copyToFreshMemory(const HostTensor &tensor);

} // namespace rushlight
