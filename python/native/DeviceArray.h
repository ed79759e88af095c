/// `rushlight.DeviceArray`: a tensor in a GPU's memory, for callers without PyTorch.
#pragma once

#include "Arrays.h"

namespace rushlight::python {

struct DeviceArray {
  runtime::DeviceTensor tensor;
};

void defineDeviceArrays(nb::module_ &module);

} // namespace rushlight::python
