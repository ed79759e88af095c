#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace gpusim {

constexpr int warpSize = 32;

/// A bit for each lane of a warp.
using Mask = uint32_t;
constexpr Mask allLanes = ~Mask(0);

/// A value for each lane.
template <typename T>
using Row = std::array<T, warpSize>;

inline bool hasLane(Mask lanes, int lane) { return lanes >> lane & 1; }
inline int getFirstLane(Mask lanes) { return std::countr_zero(lanes); }

template <typename Visit>
void forEachLane(Mask lanes, const Visit &visit) {
  for (; lanes; lanes &= lanes - 1)
    visit(getFirstLane(lanes));
}

template <typename Test>
Mask findLanes(const Test &test) {
  Mask lanes = 0;
#pragma clang loop unroll(disable) vectorize_width(warpSize)
  for (int lane = 0; lane < warpSize; ++lane)
    lanes |= Mask(test(lane)) << lane;
  return lanes;
}

} // namespace gpusim
