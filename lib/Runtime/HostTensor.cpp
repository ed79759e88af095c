#include "rushlight/Runtime/HostTensor.h"

#include "rushlight/Support/Error.h"
#include "rushlight/Support/SymInt.h"

#include <algorithm>

using namespace rushlight;

int64_t HostType::getElementCount() const {
  int64_t count = 1;
  for (int64_t size : sizes) {
    if (size < 0)
      fail("{} has a negative size", *this);
    if (size > 0 && (__builtin_mul_overflow(count, size, &count) || count > maxSize))
      fail("{} has more than {} elements", *this, maxSize);
  }
  return std::ranges::count(sizes, 0) ? 0 : count;
}

int64_t HostType::getByteCount() const { return getElementCount() * getByteSize(dtype); }

std::string rushlight::toString(const HostType &type) {
  return format("{}{}", type.dtype, type.sizes);
}

HostTensor HostTensor::allocate(HostType type) {
  Buffer data = allocateBuffer(type.getByteCount());
  return {std::move(type), std::move(data)};
}
