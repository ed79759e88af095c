#pragma once

#include "rushlight/Runtime/HostTensor.h"

namespace rushlight {

/// DLPack's code for the kind of a dtype. With the count of bits, it names the dtype.
uint8_t getDLPackCode(DType dtype);
std::optional<DType> findDLPackType(uint8_t code, int bits);

/// A caller's memory, in any layout.
struct StridedTensor {
  HostType type;
  std::byte *start = nullptr;
  /// In bytes.
  std::vector<int64_t> strides;

  bool mayOverlap(const StridedTensor &other) const;
  /// Whether two indices may name one element, so that it cannot be written.
  bool repeatsElements() const;

  /// The memory itself if it is dense and aligned, else a copy.
  HostTensor lend() const;
  HostTensor copy() const;
  /// Brings in what was written to the result of `lend`.
  void takeBack(const HostTensor &lent) const;
};

} // namespace rushlight
