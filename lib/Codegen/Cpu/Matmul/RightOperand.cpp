#include "RightOperand.h"

#include "Common/Arithmetic.h"
#include "CrossedProducts.h"
#include "FmaTile.h"

using namespace rushlight;
using namespace rushlight::codegen;

RightOperand::RightOperand(KernelEmitter &emitter, const MatmulProblem &problem,
                           const MatmulSchedule &schedule, TileKernel &kernel)
    : emitter(emitter), problem(problem), schedule(schedule), kernel(kernel),
      body(emitter.getBody(RightBody)) {
  auto reservePanels = [&](int64_t count, DType dtype) {
    return emitter.reserveScratch(count * schedule.blockDepth * schedule.tile.columns *
                                  getByteSize(dtype));
  };
  if (schedule.right == RightAccess::Widened || schedule.right == RightAccess::Crossed)
    widened = reservePanels(1, kernel.types.accumulator);
  else if (schedule.right == RightAccess::Copied || copiesAhead())
    copies = {reservePanels(copiesAhead() ? 2 : 1, kernel.types.panel), kernel.types.panel,
              schedule.tile.columns};
}

SymBool RightOperand::isWidened() const {
  if (!widened)
    return false;
  int64_t minTiles =
      schedule.right == RightAccess::Crossed ? CrossedProducts::minTiles : minTilesToWiden;
  return schedule.rows.isConstant() ? SymBool(true) : pass.tiles >= minTiles;
}

void RightOperand::emitWidening() {
  if (schedule.right == RightAccess::Crossed)
    return CrossedProducts(emitter, schedule.instruction)
        .widenPanel(current, pass.own.depth.count, widened);
  DType wide = kernel.types.accumulator;
  Lanes whole{countLanes(emitter.target, wide)};
  emitter.loop(pass.own.depth.count, [&](SymInt step) {
    for (int64_t column = 0; column < schedule.tile.columns; column += whole.width) {
      SymInt position = step * schedule.tile.columns + column + whole.getLane();
      mlir::Value halves = emitter.load(current.pointer, current.dtype, position, whole);
      emitter.store(emitCast(emitter, halves, current.dtype, wide), widened, wide, position, whole);
    }
  });
}

Matrix RightOperand::getPacked(const Panel &panel) {
  auto start = mlir::cast<core::LoadOp>(body.front());
  SymInt paddedDepth = ceilDiv(problem.depth, kernel.stepDepth) * kernel.stepDepth;
  SymInt offset = (panel.number * paddedDepth + panel.depth.first) * schedule.tile.columns;
  return {emitter.getAddress(emitter.getPointer(start.getPointer()), kernel.types.panel,
                             emitter.place(start.getPosition(), pass.point) + offset),
          kernel.types.panel, schedule.tile.columns};
}

Matrix RightOperand::getInPlace(const Panel &panel) {
  core::LoadOp load = problem.right.rows->load;
  Point corner = pass.point.with(panel.depth.variable, panel.depth.first)
                     .with(panel.columns.variable, panel.columns.first);
  return {emitter.getAddress(emitter.getPointer(load.getPointer()), kernel.types.panel,
                             emitter.place(load.getPosition(), corner)),
          kernel.types.panel, *problem.right.rows->rowStride};
}

Matrix RightOperand::getCopy(SymInt passNumber) {
  if (!copiesAhead())
    return copies;
  return getSubmatrix(emitter, copies, floorMod(passNumber, 2) * schedule.blockDepth);
}

void RightOperand::beginPass(const PanelPass &begun) {
  pass = begun;
  if (problem.isPacked()) {
    current = getPacked(pass.own);
    next = getPacked(pass.next);
    emitter.when(isWidened(), [&] { emitWidening(); });
  } else if (schedule.right == RightAccess::InPlace) {
    current = getInPlace(pass.own);
  } else {
    current = getCopy(pass.number);
    emitter.when(!copiesAhead() || eq(pass.number, 0), [&] {
      kernel.copyPanel(body, pass.point, pass.own.depth, pass.own.columns, current);
    });
  }
}

void RightOperand::describePanel(Tile &tile, SymInt number) {
  tile.panel = current;
  if (!problem.isPacked())
    return;
  SymInt share = pass.prefetchRate * ceilDiv(pass.own.depth.count, kernel.stepDepth);
  tile.prefetch.nextPanel = emitter.getAddress(next.pointer, DType::U8, number * share);
  tile.prefetch.bytesPerStep = pass.prefetchRate;
  tile.widenedPanel = widened;
  tile.isWidened = isWidened();
}

void RightOperand::listNextPanel(SymInt number, PrefetchList &list) {
  // The CPU fetches ahead by itself along what is read in place.
  if (schedule.right != RightAccess::InPlace)
    list.add(copiesAhead() ? pass.isFollowed : true, body, pass.point, pass.next.depth,
             pass.next.columns, number, pass.tiles);
}

void RightOperand::copyAhead(SymInt number) {
  emitter.when(copiesAhead() && pass.isFollowed, [&] {
    const Span &depth = pass.next.depth;
    SymInt share =
        emitter.let(ceilDiv(depth.count, pass.tiles * kernel.stepDepth)) * kernel.stepDepth;
    SymInt done = emitter.let(min(number * share, depth.count));
    Span steps = {depth.variable, depth.first + done, emitter.let(min(depth.count - done, share))};
    kernel.copyPanel(body, pass.point, steps, pass.next.columns,
                     getSubmatrix(emitter, getCopy(pass.number + 1), done));
  });
}
