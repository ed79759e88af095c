#include "Tensors.h"

#include "rushlight/Runtime/Cuda/CudaDevice.h"
#include "rushlight/Support/SymInt.h"

using namespace rushlight;
using namespace rushlight::capi;

DLDataType capi::toDLPack(DType dtype) {
  auto [code, bits, lanes] = getDLPackType(dtype);
  return {code, bits, lanes};
}

/// In elements. Requires a count of elements that is not too large.
static std::vector<int64_t> getDenseStrides(const HostType &type) {
  std::vector<int64_t> strides(type.sizes.size(), 1);
  for (size_t axis = strides.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * std::max<int64_t>(type.sizes[axis], 1);
  return strides;
}

runtime::DeviceId capi::findDevice(const DLTensor &tensor) {
  if (tensor.device.device_type == kDLCUDA)
    return {cuda::deviceKind, tensor.device.device_id};
  if (!isHostMemory(tensor.device.device_type))
    fail("is in the memory of neither the CPU nor an NVIDIA GPU");
  return {};
}

StridedTensor capi::borrow(const DLTensor &tensor) {
  auto [code, bits, lanes] = tensor.dtype;
  std::optional<DType> dtype = findDLPackType({code, bits, lanes});
  if (!dtype)
    fail("has a dtype that is not supported: code {}, {} bits, {} lanes", code, bits, lanes);
  if (tensor.ndim < 0 || (tensor.ndim > 0 && !tensor.shape))
    fail("has a rank of {}, and no shape to match", tensor.ndim);
  HostType type{*dtype, {tensor.shape, tensor.shape + tensor.ndim}};
  int64_t count = 0;
  try {
    count = type.getElementCount();
  } catch (const Error &error) {
    fail("is impossible: {}", error.what());
  }
  if (count > 0 && !tensor.data)
    fail("has no data");

  std::vector<int64_t> strides = getDenseStrides(type);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (int64_t size = type.sizes[axis]; tensor.strides && count > 0 && size > 1) {
      strides[axis] = tensor.strides[axis];
      if (strides[axis] < -maxSize / size || strides[axis] > maxSize / size)
        fail("has a stride of {}, which reaches outside any memory", strides[axis]);
    }
    strides[axis] *= getByteSize(*dtype);
  }
  auto *start = count > 0 ? static_cast<std::byte *>(tensor.data) + tensor.byte_offset : nullptr;
  return {std::move(type), start, std::move(strides)};
}

SharedTensor::SharedTensor(runtime::DeviceTensor result)
    : tensor(std::move(result)), strides(getDenseStrides(tensor.type)) {
  managed = {
      .dl_tensor = {.data = tensor.data.get(),
                    .device = {tensor.device.isCpu() ? kDLCPU : kDLCUDA, tensor.device.index},
                    .ndim = int(strides.size()),
                    .dtype = toDLPack(tensor.type.dtype),
                    .shape = tensor.type.sizes.data(),
                    .strides = strides.data()},
      .manager_ctx = this,
      .deleter = [](DLManagedTensor *self) {
        delete static_cast<SharedTensor *>(self->manager_ctx);
      }};
}
