#include "Machine/Warp.h"

using namespace gpusim;

template <typename T>
static void blendRows(Row<T> &__restrict target, const Row<T> &__restrict values, Mask lanes) {
  for (int lane = 0; lane < warpSize; ++lane) {
    T chosen = -T(lanes >> lane & 1);
    target[lane] = (values[lane] & chosen) | (target[lane] & ~chosen);
  }
}

void gpusim::blend(Row<uint32_t> &target, const Row<uint32_t> &values, Mask lanes) {
  blendRows(target, values, lanes);
}

void gpusim::blend(Row<uint64_t> &target, const Row<uint64_t> &values, Mask lanes) {
  blendRows(target, values, lanes);
}

static Space findSpaceOf(uint64_t generic) {
  for (Space space : {Space::Shared, Space::Local, Space::Parameter})
    if (generic >> slotBits == getWindow(space) >> slotBits)
      return space;
  return Space::Global;
}

static Region &findRegion(Block &block, Space space, uint64_t address, int size, int lane) {
  if (space < Space::Shared)
    return block.memory.find(address, size, block.device, CUDA_ERROR_ILLEGAL_ADDRESS, lane);
  auto [region, name] = space == Space::Shared  ? std::pair(&block.shared, "shared memory")
                        : space == Space::Local ? std::pair(&block.local, "local memory")
                                                : std::pair(&block.parameters, "parameters");
  if (!region->holds(address, size))
    refuseLane(CUDA_ERROR_ILLEGAL_ADDRESS, lane,
               "stray access to {} bytes at offset {} of the {} bytes of {}", size,
               int64_t(address - region->start), region->size, name);
  return *region;
}

Request Warp::takeRequest(const Address &address, int size, Mask &lanes) const {
  Request request;
  Row<uint64_t> &offsets = request.offsets;
  uint64_t displacement = address.offset;
  if (address.isWide)
    for (int lane = 0; lane < warpSize; ++lane)
      offsets[lane] = read<uint64_t>(address.base, lane) + displacement;
  else
    for (int lane = 0; lane < warpSize; ++lane)
      offsets[lane] = uint32_t(read<uint32_t>(address.base, lane) + displacement);

  int first = getFirstLane(lanes);
  bool isGeneric = address.space == Space::Generic;
  Space space = isGeneric ? findSpaceOf(offsets[first]) : address.space;
  uint64_t window = isGeneric ? getWindow(space) : 0;
  Region &region = findRegion(*block, space, offsets[first] - window, size, first);
  uint64_t start = window + region.start, last = region.size - size;
  Mask inside = lanes & findLanes([&](int lane) { return offsets[lane] - start <= last; });

  uint64_t spare = offsets[first], lowBits = 0;
  for (int lane = 0; lane < warpSize; ++lane) {
    offsets[lane] = (hasLane(inside, lane) ? offsets[lane] : spare) - start;
    lowBits |= offsets[lane];
  }
  if (lowBits & (size - 1))
    forEachLane(inside, [&](int lane) {
      if (offsets[lane] & (size - 1))
        refuseLane(CUDA_ERROR_MISALIGNED_ADDRESS, lane,
                   "misaligned access to {} bytes at offset {}", size, offsets[lane]);
    });
  if (space == Space::Local)
    for (int lane = 0; lane < warpSize; ++lane)
      offsets[lane] += (firstThread + lane) * region.size;
  uint64_t stride = offsets[1] - offsets[0], irregular = 0;
  for (uint64_t lane = 0; lane < warpSize; ++lane)
    irregular |= offsets[lane] ^ (offsets[0] + lane * uint32_t(stride));
  request.stride = irregular ? -1 : stride;
  request.region = &region;
  request.lanes = inside;
  request.size = size;
  lanes &= ~inside;
  return request;
}
