/// NumPy arrays and torch tensors as the runtime's tensors, and back.
#pragma once

#include "rushlight/Runtime/Device.h"
#include "rushlight/Runtime/StridedTensor.h"
#include "rushlight/Support/Error.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace rushlight::python {

namespace nb = nanobind;

/// A tensor's axes, from the outermost in memory to the innermost. Empty means row-major.
using AxisOrder = std::vector<size_t>;

enum class Framework { NumPy, Torch };

/// DLPack's names for CUDA's default stream, and for a consumer that needs no order.
constexpr intptr_t legacyDefaultStream = 1, unorderedStream = -1;

bool isTorchTensor(nb::handle object);
/// Whether an array of any library says that it is in a GPU's memory.
bool isOnGpu(nb::handle object);

nb::dlpack::dtype toDLPack(DType dtype);
/// As NumPy and PyTorch spell it. NumPy would take "f16" for a float of 16 bytes.
const char *getPythonName(DType dtype);
nb::capsule keepAlive(const Buffer &buffer);

/// The sizes and strides of an array that is dense, and has the `stored` sizes, once its axes are
/// rearranged into `order`.
std::pair<std::vector<size_t>, std::vector<int64_t>> arrangeAxes(const std::vector<int64_t> &stored,
                                                                 const AxisOrder &order);

/// The memory of a caller's array. Only making and destroying it need the GIL.
class BorrowedArray : public StridedTensor {
public:
  /// The axes are rearranged into `order`. A GPU's memory is taken only with the `stream` that will
  /// use it. Throws Error, worded to follow the array's name.
  explicit BorrowedArray(nb::handle object, bool isWritten = false, const AxisOrder &order = {},
                         std::optional<intptr_t> stream = std::nullopt);

  runtime::DeviceId device;

private:
  nb::ndarray<nb::ro> array;
};

/// Shares the tensor's memory. The tensor's axes are those of the result, rearranged into `order`.
nb::object toArray(const HostTensor &tensor, Framework framework, const AxisOrder &order = {});

} // namespace rushlight::python
