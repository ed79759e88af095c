/// The memory that kernels can reach.
#pragma once

#include "Machine/Races.h"
#include "Ptx/Syntax.h"

#include <memory>
#include <span>

namespace gpusim {

/// Addresses from here on are invalid on the host. Each allocation has a slot of them to itself,
/// which is never used again.
constexpr int slotBits = 36;
constexpr uint64_t firstWindow = uint64_t(1) << 53, firstAllocation = uint64_t(1) << 54;

/// What `cvta` adds to an address in that space.
constexpr uint64_t getWindow(Space space) {
  return space >= Space::Shared ? firstWindow + (uint64_t(space) << slotBits) : 0;
}

/// Fills memory with what is a NaN in each float type, and too large for an index.
void poison(std::span<std::byte> bytes);

struct Region {
  uint64_t start = 0, size = 0;
  std::byte *data = nullptr;
  Space space = Space::Global;
  AccessHistory history;

  bool holds(uint64_t address, uint64_t bytes) const {
    return address - start <= size && bytes <= size - (address - start);
  }
};

struct Allocation : Region {
  static constexpr int host = -1;

  int device = host;
  std::unique_ptr<std::byte[]> storage;
};

/// The memory of all devices, and the host's pinned memory.
class Memory {
public:
  Allocation &allocate(int device, uint64_t bytes);
  void release(const Allocation &allocation);
  uint64_t getUsedBytes(int device) { return usedBytes[device]; }

  /// The allocation in or near which the address lies, if any.
  Allocation *findNearest(uint64_t address) const;
  /// The allocation that the device may use for all those bytes. Throws a `Refusal` with the code.
  Allocation &find(uint64_t address, uint64_t bytes, int device, CUresult code,
                   int lane = -1) const;

private:
  std::vector<std::unique_ptr<Allocation>> slots;
  std::map<uint64_t, std::unique_ptr<Allocation>, std::greater<>> pinned;
  std::map<int, uint64_t> usedBytes;
};

} // namespace gpusim
