#include "rushlight/Runtime/Device.h"

using namespace rushlight;
using namespace rushlight::runtime;

std::string runtime::toString(const DeviceId &device) {
  return device.isCpu() ? "cpu" : format("{}:{}", device.kind, device.index);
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
