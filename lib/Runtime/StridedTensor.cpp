#include "rushlight/Runtime/StridedTensor.h"

#include <algorithm>
#include <cstring>
#include <map>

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
  // Kernels take any address, but the interpreter reads a scalar as a C++ number.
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

bool StridedTensor::repeatsElements() const {
  if (type.getElementCount() == 0 || isDense())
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

namespace {
/// The addresses of a tensor's first and last bytes.
struct Extent {
  intptr_t first, last;
};

/// For each stride, from the largest down, the most steps that may be taken along it.
using Steps = std::map<int64_t, int64_t, std::greater<>>;
} // namespace

static Extent getExtent(const StridedTensor &tensor) {
  const auto &[type, start, strides] = tensor;
  Extent extent{intptr_t(start), intptr_t(start) + getByteSize(type.dtype) - 1};
  for (size_t axis = 0; axis < strides.size(); ++axis)
    (strides[axis] < 0 ? extent.first : extent.last) += strides[axis] * (type.sizes[axis] - 1);
  return extent;
}

/// Whether the steps from `next` on, which add up to `reach`, can cover exactly `distance`. It says
/// yes when `tries` runs out.
static bool canCover(int64_t distance, int64_t reach, Steps::const_iterator next, int &tries) {
  if (distance == 0 || distance == reach || --tries < 0)
    return true;
  auto [stride, most] = *next;
  reach -= stride * most;
  for (int64_t count = std::min(most, distance / stride);
       count >= 0 && distance - count * stride <= reach; --count)
    if (canCover(distance - count * stride, reach, std::next(next), tries))
      return true;
  return false;
}

bool StridedTensor::mayOverlap(const StridedTensor &other) const {
  if (type.getElementCount() == 0 || other.type.getElementCount() == 0)
    return false;
  Extent own = getExtent(*this), others = getExtent(other);
  if (own.last < others.first || others.last < own.first)
    return false;
  // They meet if steps up from the first byte of one, and down from the last of the other, do.
  Steps steps;
  for (const StridedTensor *tensor : {this, &other}) {
    steps[1] += getByteSize(tensor->type.dtype) - 1;
    for (size_t axis = 0; axis < tensor->strides.size(); ++axis)
      if (tensor->strides[axis] != 0)
        steps[std::abs(tensor->strides[axis])] += tensor->type.sizes[axis] - 1;
  }
  int tries = 1 << 20;
  return canCover(others.last - own.first, own.last - own.first + others.last - others.first,
                  steps.begin(), tries);
}

std::optional<Overlap> rushlight::findWrittenOverlap(std::span<const TensorUse> uses) {
  if (std::ranges::none_of(uses, &TensorUse::isWritten))
    return std::nullopt;
  struct Placed {
    Extent extent;
    size_t number;
  };
  std::vector<Placed> all, openWritten, openRead;
  for (size_t number = 0; number < uses.size(); ++number)
    if (const StridedTensor *tensor = uses[number].tensor; tensor && tensor->type.getElementCount())
      all.push_back({getExtent(*tensor), number});
  std::ranges::stable_sort(all, {}, [](const Placed &each) { return each.extent.first; });

  // In order of address, each meets only those that have not yet ended.
  for (const Placed &next : all) {
    auto findAmong = [&](std::vector<Placed> &open) -> std::optional<size_t> {
      std::erase_if(open, [&](const Placed &each) { return each.extent.last < next.extent.first; });
      for (const Placed &each : open)
        if (uses[each.number].tensor->mayOverlap(*uses[next.number].tensor))
          return each.number;
      return std::nullopt;
    };
    if (std::optional<size_t> written = findAmong(openWritten))
      return Overlap{*written, next.number};
    bool isWritten = uses[next.number].isWritten;
    if (std::optional<size_t> read = isWritten ? findAmong(openRead) : std::nullopt)
      return Overlap{next.number, *read};
    (isWritten ? openWritten : openRead).push_back(next);
  }
  return std::nullopt;
}
