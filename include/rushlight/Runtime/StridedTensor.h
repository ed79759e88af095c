#pragma once

#include "rushlight/Runtime/HostTensor.h"

#include <span>

namespace rushlight {

/// The fields of DLPack's `DLDataType`.
struct DLPackType {
  uint8_t code, bits;
  uint16_t lanes;
  bool operator==(const DLPackType &) const = default;
};

DLPackType getDLPackType(DType dtype);
std::optional<DType> findDLPackType(DLPackType type);
/// Whether a DLPack device means host memory. That includes memory that CUDA or ROCm has pinned.
bool isHostMemory(int32_t dlpackDeviceType);

/// A caller's memory, in any layout.
struct StridedTensor {
  HostType type;
  std::byte *start = nullptr;
  /// In bytes.
  std::vector<int64_t> strides;

  bool isDense() const;
  /// Whether the two have a byte in common. It says yes if that takes too long to decide.
  bool mayOverlap(const StridedTensor &other) const;
  /// Whether two indices may name one element, so that it cannot be written.
  bool repeatsElements() const;

  /// The memory itself if it is dense, else a copy.
  HostTensor lend() const;
  HostTensor copy() const;
  /// Copies back what was written to the result of `lend`, if that was a copy.
  void takeBack(const HostTensor &lent) const;
};

/// An input of a call. A null tensor stands for a value that has no memory.
struct TensorUse {
  const StridedTensor *tensor;
  bool isWritten;
};

struct Overlap {
  size_t written, other;
};

/// Kernels assume that writing one input changes no other. This finds two that break the rule.
std::optional<Overlap> findWrittenOverlap(std::span<const TensorUse> uses);

} // namespace rushlight
