#include "rushlight/Session/CallInputs.h"

#include <cstring>

using namespace rushlight;

CallInputs::CallInputs(const Signature &signature, std::span<const std::string> names)
    : signature(signature), names(names), tensors(signature.inputs.size()) {
  uses.reserve(tensors.size());
  for (const InputSpec &spec : signature.inputs)
    uses.push_back({nullptr, spec.isWritten});
}

std::string CallInputs::describe(size_t number) const {
  return names.empty() ? format("input {}", number)
                       : format("input {} ({})", number, names[number]);
}

void CallInputs::reject(size_t number, const Error &error) const {
  fail(error.kind, "{} of '{}' {}", describe(number), signature.name, error.what());
}

void CallInputs::requireNoAliases() const {
  for (size_t number = 0; number < uses.size(); ++number)
    if (auto [tensor, isWritten] = uses[number]; tensor && isWritten && tensor->repeatsElements())
      fail(ErrorKind::AliasedArguments,
           "{} is written by the program, but some of its elements share memory", describe(number));
  if (std::optional<Overlap> overlap = findWrittenOverlap(uses))
    fail(ErrorKind::AliasedArguments,
         "{} is written by the program, but overlaps {}; pass a copy of one",
         describe(overlap->written), describe(overlap->other));
}

const std::vector<HostTensor> &CallInputs::lend() {
  if (isLent)
    return tensors;
  requireNoAliases();
  for (size_t number = 0; number < uses.size(); ++number)
    if (uses[number].tensor)
      tensors[number] = uses[number].tensor->lend();
  isLent = true;
  return tensors;
}

void CallInputs::takeBack() const {
  for (size_t number = 0; number < uses.size(); ++number)
    if (auto [tensor, isWritten] = uses[number]; tensor && isWritten)
      tensor->takeBack(tensors[number]);
}

HostTensor rushlight::copyToFreshMemory(const HostTensor &tensor) {
  HostTensor copy = HostTensor::allocate(tensor.type);
  std::memcpy(copy.data.get(), tensor.data.get(), tensor.type.getByteCount());
  return copy;
}
