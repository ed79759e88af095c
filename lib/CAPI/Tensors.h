/// DLPack's tensors as the runtime's, and back.
#pragma once

#include "rushlight/Runtime/Device.h"
#include "rushlight/Runtime/StridedTensor.h"

#include <dlpack/dlpack.h>

namespace rushlight::capi {

DLDataType toDLPack(DType dtype);

/// These throw Error, worded to follow the tensor's name.
runtime::DeviceId findDevice(const DLTensor &tensor);
StridedTensor borrow(const DLTensor &tensor);

/// A result, with all that its DLManagedTensor points at.
struct SharedTensor {
  explicit SharedTensor(runtime::DeviceTensor result);

  runtime::DeviceTensor tensor;
  std::vector<int64_t> strides;
  /// Its deleter deletes this object.
  DLManagedTensor managed;
};

} // namespace rushlight::capi
