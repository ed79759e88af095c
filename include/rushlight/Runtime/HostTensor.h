#pragma once

#include "rushlight/Runtime/Memory.h"
#include "rushlight/Support/DType.h"

#include <vector>

namespace rushlight {

/// A dtype and sizes that are all known.
struct HostType {
  DType dtype = DType::F32;
  std::vector<int64_t> sizes;

  /// Throw Error if a size is negative or the count exceeds `maxSize`.
  int64_t getElementCount() const;
  int64_t getByteCount() const;

  bool operator==(const HostType &) const = default;
};

/// `f32[2, 3]`.
std::string toString(const HostType &type);

/// Dense row-major elements in host memory, aligned to their size. Copies share the elements.
struct HostTensor {
  HostType type;
  /// Keeps alive whatever holds the elements: an allocation, or a file that is mapped privately.
  Buffer data;

  /// The elements are uninitialised.
  static HostTensor allocate(HostType type);

  template <typename T>
  T *getElements() const {
    return reinterpret_cast<T *>(data.get());
  }
};

} // namespace rushlight
