#include "rushlight/Runtime/Device.h"

#include <cstring>

using namespace rushlight;
using namespace rushlight::runtime;

std::string runtime::toString(const DeviceId &device) {
  return device.isCpu() ? "cpu" : format("{}:{}", device.kind, device.index);
}

void Device::copyWithin(std::byte *target, const std::byte *source, int64_t bytes) {
  Buffer staged = allocateBuffer(bytes);
  copyToHost(staged.get(), source, bytes);
  copyToDevice(target, staged.get(), bytes);
}

void Device::fillWithZeros(std::byte *target, int64_t bytes) {
  Buffer zeros = allocateBuffer(bytes);
  std::memset(zeros.get(), 0, bytes);
  copyToDevice(target, zeros.get(), bytes);
}

Buffer Device::upload(const HostTensor &tensor) {
  if (usesHostMemory)
    return tensor.data;
  Buffer copy = allocate(tensor.type.getByteCount());
  copyToDevice(copy.get(), tensor.data.get(), tensor.type.getByteCount());
  return copy;
}

HostTensor Device::download(HostType type, Buffer data) {
  if (usesHostMemory)
    return {std::move(type), std::move(data)};
  HostTensor copy = HostTensor::allocate(std::move(type));
  copyToHost(copy.data.get(), data.get(), copy.type.getByteCount());
  return copy;
}
