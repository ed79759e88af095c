#include "RightOperand.h"

#include "Common/Arithmetic.h"

using namespace rushlight;
using namespace rushlight::codegen;

/// Widening takes the ports of the multiply-adds, so for this many tiles a wide copy costs less.
static constexpr int64_t minTilesToWiden = 12;

RightOperand::RightOperand(KernelEmitter &emitter, int64_t lanes, int64_t panelWidth,
                           int64_t blockDepth, bool isStreamed)
    : emitter(emitter), body(emitter.getBody(1)), dtype(emitter.getYieldedType(1)), lanes(lanes),
      panelWidth(panelWidth), blockDepth(blockDepth), isPacked(emitter.kernel.getPanelWidth() > 0) {
  if (isPacked)
    return;
  SymInt step = emitter.kernel.getInnerVariables()[0];
  SymInt column = emitter.kernel.getParallelVariables().back();
  SymInt columns = emitter.kernel.getParallel().back();
  // A copy is no use if the operand lies like a panel already, or is read only once or twice.
  if (std::optional<RowLayout> layout = findRowLayout(body, step, column, columns);
      layout && layout->runs == 1 && floorMod(columns, panelWidth) == 0 &&
      layout->rowStride.value_or(0).getConstant() > 0 &&
      (layout->rowStride == panelWidth || isStreamed)) {
    inPlace = layout;
    return;
  }
  copiesAhead = !isStreamed && columns.getRange().max > panelWidth &&
                !isReadDownColumns(emitter, body, step, column, lanes);
  int64_t bytes = (1 + copiesAhead) * blockDepth * panelWidth * getByteSize(dtype);
  copies = {emitter.reserveScratch(bytes), dtype, panelWidth};
}

void RightOperand::reserveWideCopy(int64_t mostTiles) {
  if (isPacked && isHalf(dtype) && mostTiles >= minTilesToWiden)
    wideCopy = emitter.reserveScratch(blockDepth * panelWidth * getByteSize(DType::F32));
}

SymBool RightOperand::isWidened() const {
  if (!wideCopy)
    return false;
  return emitter.kernel.getParallel().end()[-2].isConstant() ? SymBool(true)
                                                             : pass.tiles >= minTilesToWiden;
}

void RightOperand::emitWidening() {
  Lanes whole{lanes};
  emitter.loop(pass.own.depth.count, [&](SymInt step) {
    for (int64_t column = 0; column < panelWidth; column += lanes) {
      SymInt position = step * panelWidth + column + whole.getLane();
      mlir::Value halves = emitter.load(current, dtype, position, whole);
      emitter.store(emitCast(emitter, halves, dtype, DType::F32), wideCopy, DType::F32, position,
                    whole);
    }
  });
}

mlir::Value RightOperand::getPacked(const Panel &panel) {
  auto start = mlir::cast<core::LoadOp>(body.front());
  SymInt steps = panel.number * emitter.kernel.getInner()[0] + panel.depth.first;
  return emitter.getAddress(emitter.getPointer(start.getPointer()), dtype,
                            emitter.place(start.getPosition(), pass.point) + steps * panelWidth);
}

Matrix RightOperand::getCopy(SymInt passNumber) {
  return copiesAhead ? getSubmatrix(emitter, copies, floorMod(passNumber, 2) * blockDepth) : copies;
}

void RightOperand::beginPass(const Pass &begun) {
  pass = begun;
  const auto &[number, depth, columns] = pass.own;
  if (isPacked) {
    current = getPacked(pass.own);
    upcoming = getPacked(pass.next);
    emitter.when(isWidened(), [&] { emitWidening(); });
  } else if (inPlace) {
    Point corner =
        pass.point.with(depth.variable, depth.first).with(columns.variable, columns.first);
    current = emitter.getAddress(emitter.getPointer(inPlace->load.getPointer()), dtype,
                                 emitter.place(inPlace->load.getPosition(), corner));
  } else {
    Matrix copy = getCopy(pass.number);
    current = copy.pointer;
    emitter.when(!copiesAhead || eq(pass.number, 0),
                 [&] { emitMatrixCopy(emitter, body, pass.point, depth, columns, copy, lanes); });
  }
}

void RightOperand::prepareTile(MicroKernel::Tile &tile, SymInt number, PrefetchList &wanted) {
  tile.panel = current;
  if (isPacked) {
    SymInt fetched = number * tile.upcomingBytesPerStep * pass.own.depth.count;
    tile.upcoming = emitter.getAddress(upcoming, DType::U8, fetched);
    tile.widePanel = wideCopy;
    tile.hasWidePanel = isWidened();
    return;
  }
  if (inPlace)
    tile.panelStride = *inPlace->rowStride->getConstant();
  // The CPU fetches ahead by itself along what is read in place.
  if (!inPlace)
    wanted.add(copiesAhead ? pass.isFollowed : true, body, pass.point, pass.next.depth,
               pass.next.columns, number, pass.tiles);
}

void RightOperand::finishTile(SymInt number) {
  if (!copiesAhead)
    return;
  emitter.when(pass.isFollowed, [&] {
    const Span &depth = pass.next.depth;
    SymInt share = emitter.let(ceilDiv(depth.count, pass.tiles));
    SymInt done = emitter.let(min(number * share, depth.count));
    Span steps = {depth.variable, depth.first + done, emitter.let(min(depth.count - done, share))};
    emitMatrixCopy(emitter, body, pass.point, steps, pass.next.columns,
                   getSubmatrix(emitter, getCopy(pass.number + 1), done), lanes);
  });
}
