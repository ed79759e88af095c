#include "LeftOperand.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;

LeftOperand::LeftOperand(KernelEmitter &emitter, const MatmulProblem &problem,
                         const MatmulSchedule &schedule, TileKernel &kernel)
    : emitter(emitter), schedule(schedule), kernel(kernel), body(emitter.getBody(LeftBody)) {
  if (schedule.left == LeftAccess::InPlace) {
    inPlace = problem.left.rows;
    return;
  }
  if (schedule.left == LeftAccess::DownColumns) {
    inPlace = {.load = problem.leftColumns->load, .rowStride = 1};
    depthStride = *problem.leftColumns->rowStride;
    return;
  }
  DType dtype = kernel.types.left;
  int64_t stride = kernel.getLeftStride(schedule.blockDepth);
  copy = {emitter.reserveScratch(schedule.blockRows * stride * getByteSize(dtype)), dtype, stride};
}

Matrix LeftOperand::getBlock(const PanelRun &run, const Span &depth) {
  if (!inPlace)
    return copy;
  DType dtype = kernel.types.left;
  Point corner = run.point.with(run.rows.variable, inPlace->rowStride ? run.rows.first : 0)
                     .with(depth.variable, depth.first);
  return {emitter.getAddress(emitter.getPointer(inPlace->load.getPointer()), dtype,
                             emitter.place(inPlace->load.getPosition(), corner)),
          dtype, emitter.place(inPlace->rowStride.value_or(0), run.point)};
}

void LeftOperand::copyBlock(const PanelRun &run, const Span &depth) {
  if (!inPlace)
    kernel.copyLeft(body, run.point, run.rows, depth, copy);
}

LeftOperand::PlaceInGroup LeftOperand::findGroup(SymInt tile) {
  int64_t height = schedule.tile.rows, groupRows = schedule.leftCopyRows;
  SymInt group = emitter.let(floorDiv(tile * height, groupRows));
  return {group, groupRows == height ? 0 : tile * height - group * groupRows};
}

Span LeftOperand::getGroupRows(const PanelRun &run, SymInt group) {
  int64_t size = schedule.leftCopyRows;
  SymInt count = max(min(run.rows.count - group * size, size), 0);
  return {run.rows.variable, run.rows.first + group * size, emitter.let(count, size),
          std::gcd(run.rows.multiple, size)};
}

void LeftOperand::copyForTile(SymBool isNeeded, const PanelRun &run, SymInt number,
                              const Span &rows, const Span &depth, const Matrix &destination) {
  if (inPlace)
    return;
  auto copyRows = [&](const Span &span) {
    kernel.copyLeft(body, run.point, span, depth, destination);
  };
  if (schedule.left == LeftAccess::Copied)
    return emitter.when(isNeeded, [&] { copyRows(rows); });
  PlaceInGroup place = findGroup(number);
  emitter.when(isNeeded && eq(place.row, 0), [&] { copyRows(getGroupRows(run, place.group)); });
}

void LeftOperand::listNextRows(SymBool isNeeded, const PanelRun &run, SymInt number,
                               const Span &depth, PrefetchList &list) {
  // Overlapping windows find most of their lines in the cache.
  if (!llvm::hasSingleElement(body.getOps<core::LoadOp>()) || (inPlace && inPlace->runs > 1) ||
      schedule.left == LeftAccess::DownColumns)
    return;
  PlaceInGroup place = findGroup(number);
  list.add(isNeeded, body, run.point, getGroupRows(run, place.group + 1), depth,
           emitter.let(floorDiv(place.row, schedule.tile.rows)),
           schedule.leftCopyRows / schedule.tile.rows);
}

void LeftOperand::describeWindows(Tile &tile, const Point &point, const Span &rows) {
  if (!inPlace)
    return;
  tile.left.depthStride = emitter.place(depthStride, point);
  SymInt last = schedule.rows - 1;
  for (int64_t row = 0; row < schedule.tile.rows && !inPlace->rowStride; ++row) {
    SymInt number = emitter.let(min(rows.first + row, last), last);
    tile.left.starts.push_back(emitter.place(inPlace->rowStart, point.with(rows.variable, number)));
  }
  // A block of the depth is a number of whole runs.
  if (inPlace->runs > 1 && tile.depth.count != inPlace->runLength) {
    SymInt first = floorDiv(tile.depth.first, inPlace->runLength), run = getRunSymbol();
    tile.left.runs = *floorDiv(tile.depth.count, inPlace->runLength).getConstant();
    tile.left.runStart =
        inPlace->runStart.substitute(run, first + run) - inPlace->runStart.substitute(run, first);
    tile.depth.count = inPlace->runLength;
    tile.depth.multiple = getKnownDivisor(inPlace->runLength);
  }
}
