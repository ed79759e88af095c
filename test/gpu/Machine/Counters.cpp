#include "Machine/Counters.h"

#include "Machine/Warp.h"

#include <algorithm>

using namespace gpusim;

constexpr int sectorBytes = 32, bankCount = 32, bankBytes = 4;

/// The distinct sectors and values of a request.
static std::pair<int64_t, int64_t> countSectors(const Request &request) {
  if (request.isUniform() || request.isDense())
    return {request.offsets.back() / sectorBytes - request.offsets[0] / sectorBytes + 1,
            request.isDense() ? warpSize : 1};
  // Idle lanes repeat a neighbour's offset, which adds nothing.
  Row<uint64_t> offsets = request.offsets;
  forEachLane(~request.lanes & ~Mask(1), [&](int lane) { offsets[lane] = offsets[lane - 1]; });
  int descents = 0;
  for (int lane = 1; lane < warpSize; ++lane)
    descents += offsets[lane] < offsets[lane - 1];
  if (descents)
    std::ranges::sort(offsets);
  int64_t sectors = 1, pieces = 1;
  for (int lane = 1; lane < warpSize; ++lane) {
    pieces += offsets[lane] != offsets[lane - 1];
    sectors += (offsets[lane] ^ offsets[lane - 1]) >= sectorBytes;
  }
  return {sectors, pieces};
}

void KernelCounters::countGlobal(const Request &request, bool isStore, int line) {
  auto [sectors, pieces] = countSectors(request);
  Traffic &traffic = isStore ? stores : loads;
  ++traffic.requests;
  traffic.sectors += sectors;
  traffic.bytes += pieces * request.size;
  if (int64_t unused = sectors * sectorBytes - pieces * request.size)
    unusedBytesByLine[line] += unused;
}

/// The most distinct words that those lanes want of one bank.
static int countPasses(const Request &request, Mask lanes) {
  int shift = std::countr_zero(unsigned(std::max(request.size, bankBytes)));
  int groups = bankCount * bankBytes >> shift, passes = 0;
  while (lanes) {
    Row<uint32_t> served;
    Mask busy = 0;
    forEachLane(lanes, [&](int lane) {
      uint32_t piece = request.offsets[lane] >> shift, group = piece & (groups - 1);
      if (hasLane(busy, group) && served[group] != piece)
        return;
      served[group] = piece;
      busy |= Mask(1) << group;
      lanes &= ~(Mask(1) << lane);
    });
    ++passes;
  }
  return passes;
}

void KernelCounters::countShared(const Request &request, int line) {
  ++sharedRequests;
  if (request.isUniform() || request.isDense())
    return;
  // Accesses of 8 and 16 bytes are served by halves and quarters of the warp.
  int width = bankCount * bankBytes / std::max(request.size, bankBytes), conflicts = 0;
  for (int first = 0; first < warpSize; first += width)
    if (Mask lanes = request.lanes & allLanes >> (warpSize - width) << first)
      conflicts += countPasses(request, lanes) - 1;
  bankConflicts += conflicts;
  if (conflicts)
    conflictsByLine[line] += conflicts;
}

template <typename Key, typename Value, typename Format>
static std::string formatObject(const std::map<Key, Value> &members, const Format &format) {
  std::string text;
  for (const auto &[key, value] : members)
    text += fmt::format("{}\"{}\": {}", text.empty() ? "" : ", ", key, format(value));
  return "{" + text + "}";
}

template <typename Key>
static std::string formatCounts(const std::map<Key, int64_t> &counts) {
  return formatObject(counts, std::identity());
}

static std::string formatKernel(const KernelCounters &kernel) {
  std::map<std::string, int64_t> counts = {{"launches", kernel.launches},
                                           {"blocks", kernel.blocks},
                                           {"instructions", kernel.instructions},
                                           {"barriers", kernel.barriers},
                                           {"matrix_instructions", kernel.matrixInstructions},
                                           {"async_copies", kernel.asyncCopies},
                                           {"local_requests", kernel.localRequests},
                                           {"shared_requests", kernel.sharedRequests},
                                           {"bank_conflicts", kernel.bankConflicts},
                                           {"load_requests", kernel.loads.requests},
                                           {"load_sectors", kernel.loads.sectors},
                                           {"load_bytes", kernel.loads.bytes},
                                           {"store_requests", kernel.stores.requests},
                                           {"store_sectors", kernel.stores.sectors},
                                           {"store_bytes", kernel.stores.bytes}};
  return fmt::format(R"({{"counts": {}, "conflicts_by_line": {}, "unused_bytes_by_line": {}}})",
                     formatCounts(counts), formatCounts(kernel.conflictsByLine),
                     formatCounts(kernel.unusedBytesByLine));
}

std::string Counters::toJson() const {
  return fmt::format(R"({{"events": {}, "calls": {}, "kernels": {}}})", formatCounts(events),
                     formatCounts(calls), formatObject(kernels, formatKernel));
}
