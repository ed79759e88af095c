#include "Machine/Races.h"

#include "Machine/Warp.h"

using namespace gpusim;

// An access is recorded as its time, plus its thread and these flags.
constexpr uint64_t threadBits = 1023, strongBit = 1 << 10, tickSize = 1 << 12;
/// Other lanes made the same access.
constexpr uint64_t severalBit = 1 << 11;
constexpr uint64_t inFlightBit = uint64_t(1) << 63;

constexpr int pageShift = 10;
constexpr size_t pageBytes = 1 << pageShift, chunkCells = 1 << 16;

AccessCell *RaceDetector::CellPool::allocate(size_t count) {
  if (used % chunkCells + count > chunkCells)
    used += chunkCells - used % chunkCells;
  if (used / chunkCells == chunks.size())
    chunks.push_back(std::make_unique_for_overwrite<AccessCell[]>(chunkCells));
  AccessCell *cells = &chunks[used / chunkCells][used % chunkCells];
  used += count;
  return cells;
}

void RaceDetector::CellPool::clear() {
  constexpr size_t keptChunks = 64;
  chunks.resize(std::min(chunks.size(), keptChunks));
  used = 0;
}

uint64_t RaceDetector::tick() { return times.now += tickSize; }

void RaceDetector::startLaunch() {
  launchTime = tick();
  globalCells.clear();
}

void RaceDetector::startBlock() {
  times.block = times.phase = tick();
  sharedCells.clear();
}

void RaceDetector::passBarrier() { times.phase = tick(); }

void RaceDetector::startWarp(int first) {
  firstThread = first;
  times.warp = tick();
}

void RaceDetector::passWarpBarrier() { tick(); }

uint64_t RaceDetector::stamp(AccessKind kind) const {
  return times.now + firstThread + (kind == AccessKind::Strong ? strongBit : 0) +
         (kind == AccessKind::InFlight ? inFlightBit : 0);
}

void RaceDetector::preparePage(AccessHistory::Page &page, bool isShared, int shift) {
  uint64_t time = isShared ? times.block : launchTime;
  size_t count = pageBytes >> shift;
  AccessCell *cells = (isShared ? sharedCells : globalCells).allocate(count);
  if (page.time == time)
    for (size_t index = 0; index < count; ++index)
      cells[index] = page.cells[index >> (page.shift - shift)];
  else
    std::fill_n(cells, count, AccessCell{});
  page = {time, cells, shift};
}

static AccessHistory::Page *getPages(Region &region) {
  if (region.history.pages.empty())
    region.history.pages.resize((region.size >> pageShift) + 1);
  return region.history.pages.data();
}

AccessCell *RaceDetector::findCellsInRow(const Request &request) {
  uint64_t first = request.offsets[0];
  if (!(request.isUniform() || request.isDense()) || (first ^ request.offsets.back()) >> pageShift)
    return nullptr;
  AccessHistory::Page &page = getPages(*request.region)[first >> pageShift];
  bool isShared = request.region->space == Space::Shared;
  int shift = std::countr_zero(unsigned(request.size));
  if (page.time != (isShared ? times.block : launchTime) || page.shift > shift)
    preparePage(page, isShared, shift);
  return page.shift == shift ? page.cells + (first % pageBytes >> shift) : nullptr;
}

template <typename Visit>
void RaceDetector::visitCells(const Request &request, const Visit &visit) {
  Region &region = *request.region;
  AccessHistory::Page *pages = getPages(region);
  bool isShared = region.space == Space::Shared;
  uint64_t time = isShared ? times.block : launchTime;
  int size = request.size, shift = std::countr_zero(unsigned(size));
  forEachLane(request.lanes, [&](int lane) {
    uint64_t offset = request.offsets[lane];
    AccessHistory::Page &page = pages[offset >> pageShift];
    if (page.time != time || page.shift > shift) [[unlikely]]
      preparePage(page, isShared, shift);
    AccessCell *cell = page.cells + (offset % pageBytes >> page.shift);
    AccessCell *end = cell + (size >> page.shift);
    do
      visit(*cell, lane);
    while (++cell != end);
  });
}

void RaceDetector::report(const Request &request, int lane, const char *verb, uint64_t other,
                          const char *otherVerb) const {
  std::string who = fmt::format("thread {}", other & threadBits), why = "with no barrier between";
  if (other & severalBit)
    who += " and others";
  if (other & inFlightBit)
    why = "by a cp.async that it has not waited for";
  else if (other < times.block)
    why = "in another block";
  else if (other >= times.now)
    why = "with no bar.warp.sync between";
  refuseLane(CUDA_ERROR_LAUNCH_FAILED, lane, "race in {} memory: it {} offset {}, which {} {} {}",
             request.region->space == Space::Shared ? "shared" : "global", verb,
             request.offsets[lane], who, otherVerb, why);
}

void RaceDetector::checkRead(const Request &request, int lane, uint64_t writer,
                             AccessKind kind) const {
  if (kind == AccessKind::NonCoherent)
    refuseLane(CUDA_ERROR_LAUNCH_FAILED, lane,
               "non-coherent load of offset {}, which this launch has written",
               request.offsets[lane]);
  bool isOwn = writer >= times.now && !(writer & inFlightBit) &&
               ((writer & threadBits) == firstThread + lane || writer & severalBit);
  if (!isOwn && !times.isOrdered(writer) && !(kind == AccessKind::Strong && writer & strongBit))
    report(request, lane, "reads", writer, "wrote");
}

void RaceDetector::read(const Request &request, AccessKind kind) {
  uint64_t first = stamp(kind), keptBits = first | ~strongBit;
  auto addReader = [=, times = times](AccessCell &cell, int lane) {
    // An unordered reader of another warp stays, as it races with all that this one would.
    uint64_t old = cell.reader, own = first + lane;
    bool isOtherLane = (old >= times.now) & (((old ^ own) & threadBits) != 0);
    cell.reader = times.isOrdered(old) ? own : (old & keptBits) | (isOtherLane ? severalBit : 0);
  };
  // Nothing is ordered before a non-coherent load but the start of the launch.
  auto isSafe = [times = kind == AccessKind::NonCoherent ? Times() : times](AccessCell &cell) {
    return times.isOrdered(cell.writer);
  };
  AccessCell *cells = findCellsInRow(request);
  if (cells && request.isUniform() && isSafe(*cells)) {
    addReader(*cells, 0);
    addReader(*cells, 1);
  } else if (cells && request.isDense() &&
             findLanes([&](int lane) { return isSafe(cells[lane]); }) == allLanes) {
    for (int lane = 0; lane < warpSize; ++lane)
      addReader(cells[lane], lane);
  } else {
    visitCells(request, [&, addReader](AccessCell &cell, int lane) {
      if (cell.writer && !isSafe(cell))
        checkRead(request, lane, cell.writer, kind);
      // One of an earlier block races with every later write already.
      if (cell.reader - 1 >= times.block - 1 || cell.reader & strongBit)
        addReader(cell, lane);
    });
  }
}

/// Returns the flags that the write gains.
uint64_t RaceDetector::checkWrite(const Request &request, int lane, AccessCell cell,
                                  AccessKind kind, bool isUnchanged) const {
  auto races = [&](uint64_t other) {
    bool isOwn = other >= times.now &&
                 (other & (threadBits | severalBit | inFlightBit)) == firstThread + lane;
    return !isOwn && !times.isOrdered(other) && !(kind == AccessKind::Strong && other & strongBit);
  };
  if (races(cell.writer)) {
    if (!isUnchanged || (cell.writer & inFlightBit && kind != AccessKind::InFlight))
      report(request, lane, "writes", cell.writer, "wrote");
    return severalBit;
  }
  // A warp may update global memory in place with what its lanes have read and shuffled.
  bool isInPlace = request.region->space != Space::Shared && cell.reader >= times.now;
  if (!isInPlace && races(cell.reader))
    report(request, lane, "writes", cell.reader, "read");
  return 0;
}

void RaceDetector::write(const Request &request, AccessKind kind, Mask unchanged) {
  uint64_t first = stamp(kind);
  auto isSafe = [times = times](AccessCell &cell) {
    return times.isOrdered(cell.writer) ? times.isOrdered(cell.reader) : false;
  };
  AccessCell *cells = request.isDense() ? findCellsInRow(request) : nullptr;
  if (cells && findLanes([&](int lane) { return isSafe(cells[lane]); }) == allLanes) {
    for (int lane = 0; lane < warpSize; ++lane)
      cells[lane].writer = first + lane;
    return;
  }
  visitCells(request, [&](AccessCell &cell, int lane) {
    uint64_t flags =
        isSafe(cell) ? 0 : checkWrite(request, lane, cell, kind, hasLane(unchanged, lane));
    cell.writer = (first + lane) | flags;
  });
}

void RaceDetector::land(const Request &request) {
  uint64_t first = stamp(AccessKind::Plain);
  visitCells(request, [&](AccessCell &cell, int lane) { cell.writer = first + lane; });
}
