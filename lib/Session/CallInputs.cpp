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

void CallInputs::borrow(size_t number, const StridedTensor &tensor, runtime::DeviceId device) {
  if (!device.isCpu()) {
    if (!tensor.isDense() && tensor.type.getElementCount() > 0)
      fail(ErrorKind::Usage, "is on {}, where it must be dense and row-major", device);
    devices.resize(tensors.size());
    devices[number] = device;
  }
  uses[number].tensor = &tensor;
}

bool CallInputs::isOnCpu(size_t number) const { return devices.empty() || devices[number].isCpu(); }

void CallInputs::requireOnCpu() const {
  for (size_t number = 0; number < devices.size(); ++number)
    if (!isOnCpu(number))
      fail(ErrorKind::Usage, "{} of '{}' is on {}, but this call takes tensors on the CPU",
           describe(number), signature.name, devices[number]);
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
  for (size_t number = 0; number < uses.size(); ++number) {
    const StridedTensor *tensor = uses[number].tensor;
    if (!tensor)
      continue;
    // An empty tensor may have no address, and then gets one from the host that is never read.
    tensors[number] = isOnCpu(number) || tensor->type.getElementCount() == 0
                          ? tensor->lend()
                          : HostTensor{tensor->type, Buffer(Buffer(), tensor->start)};
  }
  isLent = true;
  return tensors;
}

std::vector<runtime::DeviceTensor> CallInputs::lendWithDevices() {
  std::vector<runtime::DeviceTensor> placed;
  for (const auto &[type, data] : lend()) {
    size_t number = placed.size();
    if (isOnCpu(number))
      placed.push_back({type, data});
    else
      placed.push_back({type, type.getElementCount() > 0 ? data : nullptr, devices[number]});
  }
  return placed;
}

void CallInputs::takeBack() const {
  for (size_t number = 0; number < uses.size(); ++number)
    if (auto [tensor, isWritten] = uses[number]; tensor && isWritten && isOnCpu(number))
      tensor->takeBack(tensors[number]);
}

HostTensor rushlight::copyToFreshMemory(const HostTensor &tensor) {
  HostTensor copy = HostTensor::allocate(tensor.type);
  std::memcpy(copy.data.get(), tensor.data.get(), tensor.type.getByteCount());
  return copy;
}
