/// The state that instructions work on.
#pragma once

#include "Machine/Counters.h"
#include "Machine/Kernel.h"
#include "Machine/Memory.h"

#include <cstring>

namespace gpusim {

/// The accesses of some lanes to one region. They are aligned, and within its bounds.
struct Request {
  std::byte *getBytes(int lane) const { return region->data + offsets[lane]; }

  /// The two patterns that have quick paths: the whole warp accesses one value, or a run of them.
  bool isUniform() const { return lanes == allLanes && stride == 0; }
  bool isDense() const { return lanes == allLanes && stride == size; }

  Region *region;
  Mask lanes;
  int size;
  /// The distance from each lane to the next, or -1 if that varies.
  int64_t stride;
  /// Idle lanes have that of the first.
  Row<uint64_t> offsets;
};

/// What the warps of a block share.
struct Block {
  const Kernel &kernel;
  int device;
  const Memory &memory;
  RaceDetector &races;
  KernelCounters &counters;
  /// The size of `local` is that of one thread's part.
  Region parameters, shared, local;
  /// How many threads brought a true predicate to the last barrier, and how many there are.
  uint32_t votes = 0, threads = 0;
};

/// How a lane stores a value of that type.
template <typename T>
using Slot = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T>
T fromSlot(Slot<T> slot) {
  if constexpr (sizeof(T) == sizeof(slot))
    return std::bit_cast<T>(slot);
  else
    return T(slot);
}

template <typename T>
Slot<T> toSlot(T value) {
  if constexpr (sizeof(T) == sizeof(Slot<T>))
    return std::bit_cast<Slot<T>>(value);
  else
    return value;
}

void blend(Row<uint32_t> &target, const Row<uint32_t> &values, Mask lanes);
void blend(Row<uint64_t> &target, const Row<uint64_t> &values, Mask lanes);

struct Warp {
  /// Lanes that are at one instruction.
  struct Path {
    uint32_t next;
    Mask lanes;
  };
  struct AsyncCopy {
    Request destination;
    /// For each lane, how many groups it had committed before.
    Row<uint32_t> groups;
  };

  template <typename T>
  T &get(Operand operand) const {
    return *reinterpret_cast<T *>(bases[operand & 1] + operand);
  }
  Mask getMask(Operand operand) const { return get<Mask>(operand); }

  template <typename T>
  T read(Operand operand, int lane) const {
    if constexpr (std::is_same_v<T, bool>)
      return hasLane(getMask(operand), lane);
    else
      return fromSlot<T>(get<Row<Slot<T>>>(operand)[lane]);
  }
  uint64_t read(Operand operand, int lane, bool isWide) const {
    return isWide ? read<uint64_t>(operand, lane) : read<uint32_t>(operand, lane);
  }

  void writeMask(Operand operand, Mask values, Mask lanes) const {
    get<Mask>(operand) = (getMask(operand) & ~lanes) | (values & lanes);
  }
  template <typename T>
  void write(Operand operand, const Row<T> &values, Mask lanes) const {
    if (lanes == allLanes)
      get<Row<T>>(operand) = values;
    else
      blend(get<Row<T>>(operand), values, lanes);
  }
  void writeLane(Operand operand, int lane, uint64_t value, bool isWide) const {
    if (isWide)
      get<Row<uint64_t>>(operand)[lane] = value;
    else
      get<Row<uint32_t>>(operand)[lane] = value;
  }

  /// Gives those lanes `compute(lane)`, which is evaluated for idle lanes too.
  template <typename Compute>
  void fill(Operand operand, Mask lanes, const Compute &compute) const {
    using T = decltype(compute(0));
    if constexpr (std::is_same_v<T, bool>) {
      writeMask(operand, findLanes(compute), lanes);
    } else {
      Row<Slot<T>> values;
#pragma clang loop unroll(disable) vectorize_width(warpSize)
      for (int lane = 0; lane < warpSize; ++lane)
        values[lane] = toSlot(compute(lane));
      write(operand, values, lanes);
    }
  }

  /// Takes from `lanes` those that access the same region as the first. Refuses a bad address.
  Request takeRequest(const Address &address, int size, Mask &lanes) const;

  /// Those of its frame, and of the constants less one.
  std::array<uintptr_t, 2> bases = {};
  Block *block = nullptr;
  int firstThread = 0;
  /// The lanes that have not exited.
  Mask alive = 0;
  /// In the order of the code.
  std::vector<Path> paths;
  std::vector<AsyncCopy> copies;
  Row<uint32_t> committedGroups = {};
};

} // namespace gpusim
