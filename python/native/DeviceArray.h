/// `rushlight.DeviceArray`: a tensor in a GPU's memory, for callers without PyTorch.
#pragma once

#include "Arrays.h"

namespace rushlight::python {

struct DeviceArray {
  runtime::DeviceTensor tensor;
};

/// An object whose `__dlpack__` gives the array's memory, for the runtime's own work alone.
nb::object shareElements(const DeviceArray &array);

void defineDeviceArrays(nb::module_ &module);

} // namespace rushlight::python
