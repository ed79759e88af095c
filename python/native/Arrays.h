/// NumPy arrays and torch tensors as the runtime's tensors, and back.
#pragma once

#include "rushlight/Runtime/StridedTensor.h"
#include "rushlight/Support/Error.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace rushlight::python {

namespace nb = nanobind;

/// A tensor's axes, from the outermost in memory to the innermost. Empty means row-major.
using AxisOrder = std::vector<size_t>;

enum class Framework { NumPy, Torch };

bool isTorchTensor(nb::handle object);

/// The memory of a caller's array. Only making and destroying it need the GIL.
class BorrowedArray : public StridedTensor {
public:
  /// The axes are rearranged into `order`. Throws Error, worded to follow the array's name.
  explicit BorrowedArray(nb::handle object, bool isWritten = false, const AxisOrder &order = {});

private:
  nb::ndarray<nb::ro> array;
};

/// Shares the tensor's memory. The tensor's axes are those of the result, rearranged into `order`.
nb::object toArray(const HostTensor &tensor, Framework framework, const AxisOrder &order = {});

} // namespace rushlight::python
