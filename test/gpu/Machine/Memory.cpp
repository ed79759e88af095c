#include "Machine/Memory.h"

#include <cstring>

using namespace gpusim;

void gpusim::poison(std::span<std::byte> bytes) {
  constexpr uint16_t pattern = 0x7ff7;
  std::fill_n(reinterpret_cast<uint16_t *>(bytes.data()), bytes.size() / 2, pattern);
  if (bytes.size() % 2)
    bytes.back() = std::byte(pattern & 0xff);
}

Allocation &Memory::allocate(int device, uint64_t bytes) {
  constexpr uint64_t alignment = 256;
  auto allocation = std::make_unique<Allocation>();
  allocation->storage = std::make_unique_for_overwrite<std::byte[]>(bytes + alignment);
  allocation->data = allocation->storage.get();
  allocation->data += -reinterpret_cast<uintptr_t>(allocation->data) % alignment;
  allocation->size = bytes;
  allocation->device = device;
  poison({allocation->data, bytes});
  usedBytes[device] += bytes;
  if (device == Allocation::host) {
    uint64_t start = allocation->start = reinterpret_cast<uintptr_t>(allocation->data);
    return *(pinned[start] = std::move(allocation));
  }
  // It is no better aligned than is promised, and its addresses carry out of their low half.
  allocation->start =
      firstAllocation + (uint64_t(slots.size()) << slotBits) + (uint64_t(1) << 32) - alignment;
  return *slots.emplace_back(std::move(allocation));
}

void Memory::release(const Allocation &allocation) {
  uint64_t start = allocation.start;
  usedBytes[allocation.device] -= allocation.size;
  if (allocation.device == Allocation::host)
    pinned.erase(start);
  else
    slots[(start - firstAllocation) >> slotBits].reset();
}

Allocation *Memory::findNearest(uint64_t address) const {
  if (uint64_t slot = (address - firstAllocation) >> slotBits; slot < slots.size())
    return slots[slot].get();
  auto found = pinned.lower_bound(address);
  return found != pinned.end() && found->second->holds(address, 1) ? found->second.get() : nullptr;
}

Allocation &Memory::find(uint64_t address, uint64_t bytes, int device, CUresult code,
                         int lane) const {
  Allocation *found = findNearest(address);
  if (!found)
    refuseLane(code, lane, "stray access to {:#x}, which {}", address,
               (address - firstAllocation) >> slotBits < slots.size() ? "has been freed"
                                                                      : "is not device memory");
  if (!found->holds(address, bytes))
    refuseLane(code, lane, "stray access to {} bytes at offset {} of an allocation of {} bytes",
               bytes, int64_t(address - found->start), found->size);
  if (found->device != device && found->device != Allocation::host)
    refuseLane(code, lane, "stray access by device {} to memory of device {}", device,
               found->device);
  return *found;
}
