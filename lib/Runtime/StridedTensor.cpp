#include "rushlight/Runtime/StridedTensor.h"

#include <cstring>

using namespace rushlight;

static uint8_t getDLPackCode(DType dtype) {
  enum Code : uint8_t { Int, UInt, Float, BFloat = 4, Complex, Bool };
  // In the order of DType.
  constexpr uint8_t minifloatCodes[] = {10, 12, 11, 13, 14, 17};
  if (isMinifloat(dtype))
    return minifloatCodes[int(dtype) - int(DType::F8E4M3FN)];
  return dtype == DType::Bool   ? Bool
         : dtype == DType::U8   ? UInt
         : dtype == DType::BF16 ? BFloat
         : isInteger(dtype)     ? Int
         : isFloat(dtype)       ? Float
                                : Complex;
}

DLPackType rushlight::getDLPackType(DType dtype) {
  uint16_t lanes = dtype == DType::F4E2M1FNx2 ? 2 : 1;
  return {getDLPackCode(dtype), uint8_t(getByteSize(dtype) * 8 / lanes), lanes};
}

std::optional<DType> rushlight::findDLPackType(DLPackType type) {
  for (int number = 0; number <= int(DType::F4E2M1FNx2); ++number)
    if (getDLPackType(DType(number)) == type)
      return DType(number);
  return std::nullopt;
}

bool rushlight::isHostMemory(int32_t dlpackDeviceType) {
  enum Device : int32_t { Cpu = 1, CudaHost = 3, RocmHost = 11 };
  return dlpackDeviceType == Cpu || dlpackDeviceType == CudaHost || dlpackDeviceType == RocmHost;
}

bool StridedTensor::isDense() const {
  const auto &[dtype, sizes] = type;
  int64_t expected = getByteSize(dtype);
  for (size_t axis = sizes.size(); axis-- > 0; expected *= sizes[axis])
    if (sizes[axis] != 1 && strides[axis] != expected)
      return false;
  return true;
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
  // Kernels take any address, but binding symbols reads a scalar as a C++ number.
  bool isMisalignedScalar = type.sizes.empty() && uintptr_t(start) % getByteSize(type.dtype) != 0;
  bool isUsable = start && !isMisalignedScalar && type.getElementCount() > 0 && isDense();
  return isUsable ? HostTensor{type, Buffer(Buffer(), start)} : copy();
}

void StridedTensor::takeBack(const HostTensor &lent) const {
  if (lent.data.get() != start)
    forEachRun(*this, [&](std::byte *address, int64_t offset, int64_t bytes) {
      std::memcpy(address, lent.data.get() + offset, bytes);
    });
}
