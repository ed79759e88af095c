/// Whether strided tensors share memory.
#include "rushlight/Runtime/StridedTensor.h"

#include <algorithm>
#include <map>

using namespace rushlight;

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

/// Whether some of the steps from `next` on add up to exactly `distance`; all of them add up to
/// `reach`. The search may be long, so it assumes that they do once `tries` runs out.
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
  // They share a byte if steps up from the first byte of one, and steps down from the last byte of
  // the other, can end at the same address.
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
  std::ranges::sort(all, {},
                    [](const Placed &each) { return std::pair(each.extent.first, each.number); });

  // In a sweep by address, each tensor can overlap only the earlier ones that have not yet ended.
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
