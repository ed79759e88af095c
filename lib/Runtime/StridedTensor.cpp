#include "rushlight/Runtime/StridedTensor.h"

#include <algorithm>
#include <cstring>

using namespace rushlight;

uint8_t rushlight::getDLPackCode(DType dtype) {
  enum Code : uint8_t { Int, UInt, Float, BFloat = 4, Complex, Bool };
  return dtype == DType::Bool   ? Bool
         : dtype == DType::U8   ? UInt
         : dtype == DType::BF16 ? BFloat
         : isInteger(dtype)     ? Int
         : isFloat(dtype)       ? Float
                                : Complex;
}

std::optional<DType> rushlight::findDLPackType(uint8_t code, int bits) {
  for (int number = 0; number <= int(DType::C128); ++number)
    if (auto dtype = DType(number); getDLPackCode(dtype) == code && getByteSize(dtype) * 8 == bits)
      return dtype;
  return std::nullopt;
}

static bool isDense(const StridedTensor &tensor) {
  const auto &[dtype, sizes] = tensor.type;
  int64_t expected = getByteSize(dtype);
  for (size_t axis = sizes.size(); axis-- > 0; expected *= sizes[axis])
    if (sizes[axis] != 1 && tensor.strides[axis] != expected)
      return false;
  return true;
}

bool StridedTensor::repeatsElements() const {
  if (type.getElementCount() == 0 || isDense(*this))
    return false;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    if (type.sizes[axis] > 1)
      axes.emplace_back(std::abs(strides[axis]), type.sizes[axis]);
  std::ranges::sort(axes);
  int64_t span = getByteSize(type.dtype);
  for (auto [stride, size] : axes) {
    if (stride < span)
      return true;
    span += stride * (size - 1);
  }
  return false;
}

static std::pair<const std::byte *, const std::byte *> getExtent(const StridedTensor &tensor) {
  const auto &[type, start, strides] = tensor;
  const std::byte *first = start, *end = start + getByteSize(type.dtype);
  for (size_t axis = 0; axis < strides.size(); ++axis)
    (strides[axis] < 0 ? first : end) += strides[axis] * (type.sizes[axis] - 1);
  return {first, end};
}

bool StridedTensor::mayOverlap(const StridedTensor &other) const {
  if (type.getElementCount() == 0 || other.type.getElementCount() == 0)
    return false;
  auto [first, end] = getExtent(*this);
  auto [otherFirst, otherEnd] = getExtent(other);
  return first < otherEnd && otherFirst < end;
}

/// Calls `copy(address, offset in a dense copy, bytes)` for each contiguous run of elements.
template <typename Copy>
static void forEachRun(const StridedTensor &tensor, Copy copy) {
  const auto &[type, start, strides] = tensor;
  size_t rank = strides.size();
  int64_t runBytes = getByteSize(type.dtype), total = type.getByteCount();
  while (total > 0 && rank > 0 && (type.sizes[rank - 1] == 1 || strides[rank - 1] == runBytes))
    runBytes *= type.sizes[--rank];
  std::vector<int64_t> index(rank);
  int64_t position = 0;
  for (int64_t offset = 0; offset < total; offset += runBytes) {
    copy(start + position, offset, runBytes);
    for (size_t axis = rank; axis-- > 0; index[axis] = 0) {
      position += strides[axis];
      if (++index[axis] < type.sizes[axis])
        break;
      position -= strides[axis] * type.sizes[axis];
    }
  }
}

HostTensor StridedTensor::copy() const {
  HostTensor dense = HostTensor::allocate(type);
  forEachRun(*this, [&](const std::byte *address, int64_t offset, int64_t bytes) {
    std::memcpy(dense.data.get() + offset, address, bytes);
  });
  return dense;
}

HostTensor StridedTensor::lend() const {
  bool isAligned = uintptr_t(start) % getByteSize(getComponentType(type.dtype)) == 0;
  bool isUsable = start && isAligned && type.getElementCount() > 0 && isDense(*this);
  return isUsable ? HostTensor{type, Buffer(Buffer(), start)} : copy();
}

void StridedTensor::takeBack(const HostTensor &lent) const {
  if (lent.data.get() != start)
    forEachRun(*this, [&](std::byte *address, int64_t offset, int64_t bytes) {
      std::memcpy(address, lent.data.get() + offset, bytes);
    });
}
