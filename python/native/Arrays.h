/// NumPy arrays and torch tensors as the runtime's tensors, and back.
#pragma once

#include "rushlight/Runtime/HostTensor.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace rushlight::python {

namespace nb = nanobind;

/// A tensor's axes, from the outermost in memory to the innermost. Empty means row-major.
using AxisOrder = std::vector<size_t>;

enum class Framework { NumPy, Torch };

bool isTorchTensor(nb::handle object);

/// The memory of a caller's array. Only making and destroying it need the GIL.
class BorrowedArray {
public:
  /// The axes are rearranged into `order`. Throws Error, worded to follow the array's name.
  explicit BorrowedArray(nb::handle object, bool isWritten = false, const AxisOrder &order = {});

  const HostType &getType() const { return type; }
  bool mayOverlap(const BorrowedArray &other) const;

  /// The memory itself if it is dense and aligned, else a copy. It must not outlive this object.
  HostTensor lend() const;
  HostTensor copy() const;
  /// Brings in what was written to the result of `lend`.
  void takeBack(const HostTensor &lent) const;

private:
  bool isDense() const;
  bool repeatsElements() const;
  std::pair<const std::byte *, const std::byte *> getExtent() const;
  template <typename Copy>
  void forEachRun(Copy copy) const;

  nb::ndarray<nb::ro> array;
  std::byte *start = nullptr;
  HostType type;
  /// In bytes.
  std::vector<int64_t> strides;
};

/// Shares the tensor's memory. The tensor's axes are those of the result, rearranged into `order`.
nb::object toArray(const HostTensor &tensor, Framework framework, const AxisOrder &order = {});

} // namespace rushlight::python
