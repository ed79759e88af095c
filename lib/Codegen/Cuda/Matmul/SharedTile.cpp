#include "SharedTile.h"

#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using mlir::Value;

Value SharedTile::getAddress(CudaEmitter &emitter, SymInt row, SymInt column) const {
  int64_t rowBytes = getRowBytes(), phases = std::min(rowBytes, bankLineBytes) / pieceBytes;
  SymInt byte = column * getByteSize(dtype), offset = row * rowBytes + byte;
  if (phases > 1) {
    SymInt line = floorDiv(row, std::max<int64_t>(bankLineBytes / rowBytes, 1));
    SymInt piece = floorMod(floorDiv(byte, pieceBytes), phases);
    Value moved = emitter.map(MapKind::Xor, DType::I64,
                              {emitter.evaluate(piece), emitter.evaluate(floorMod(line, phases))});
    offset = offset + (emitter.name(moved, phases - 1) - piece) * pieceBytes;
  }
  // Addresses that differ by a constant then share a register.
  int64_t constant = offset.getConstantTerm();
  return emitter.getAddress(emitter.getAddress(pointer, DType::U8, offset - constant), DType::U8,
                            constant);
}

Value SharedTile::load(CudaEmitter &emitter, SymInt row, SymInt column, int64_t width) const {
  Lanes lanes{width};
  return emitter.load(getAddress(emitter, row, column), dtype, lanes.getLane(), lanes);
}

void SharedTile::store(CudaEmitter &emitter, Value value, SymInt row, SymInt column,
                       int64_t width) const {
  Lanes lanes{width};
  emitter.store(value, getAddress(emitter, row, column), dtype, lanes.getLane(), lanes);
}

int64_t ptx::findAsynchronousWidth(CudaEmitter &emitter, const BodyMatrix &matrix, DType dtype) {
  constexpr int64_t minCopyBytes = 4;
  NarrowOperand operand = NarrowOperand::of(emitter, *matrix.body);
  auto load = operand.element.getDefiningOp<LoadOp>();
  if (!load || operand.getType() != dtype || !matrix.body->getOps<GuardOp>().empty())
    return 0;
  SymInt variable = matrix.columns.getFastest(), position = matrix.getPosition(load);
  auto varies = [&](Value value) { return value && dependsOn(matrix, value, variable); };
  int64_t bytes = getByteSize(dtype);
  int64_t width = varies(operand.condition) || llvm::any_of(load.getIndices(), varies)
                      ? 1
                      : matrix.findVectorWidth(emitter, matrix.columns, maxAccessBytes / bytes);
  auto isAlignedRun = [&] {
    SymInt first = position.substitute(variable, SymInt::symbol("vector") * width);
    return emitter.getStride(position, variable, width) == SymInt(1) &&
           emitter.getAlignment(load.getPointer(), dtype, first) >= width * bytes;
  };
  while (width > 1 && !isAlignedRun())
    width /= 2;
  return width * bytes >= minCopyBytes ? width : 0;
}

/// A vector may straddle the end of an axis of one variable, where its lanes are masked.
static int64_t chooseComputedWidth(CudaEmitter &emitter, const BodyMatrix &matrix, DType dtype) {
  int64_t most = maxAccessBytes / getByteSize(dtype);
  const MatrixAxis &columns = matrix.columns;
  if (columns.variables.size() == 1 && !matrix.isInside.asInt().dependsOn(columns.getFastest()))
    return most;
  return matrix.findVectorWidth(emitter, columns, most);
}

TileCopy::TileCopy(CudaEmitter &emitter, const BodyMatrix &matrix, const TileOrigin &origin,
                   const SharedTile &tile, int64_t threads)
    : emitter(emitter), body(*matrix.body), tile(tile),
      width(findAsynchronousWidth(emitter, matrix, tile.dtype)) {
  bool isComputed = width == 0;
  if (isComputed)
    width = chooseComputedWidth(emitter, matrix, tile.dtype);
  dealPieces(threads, isComputed && !matrix.columns.isPadded && matrix.isReadDownColumns(),
             /*inRuns=*/matrix.columns.isPadded);
  for (const Piece &piece : pieces) {
    SymInt row = origin.row + piece.row, column = origin.column + piece.column;
    if (isComputed) {
      Point point = matrix.locate(emitter, origin.batch, row, column, width);
      points.push_back(emitter.mask(point, piece.isInTile));
      continue;
    }
    emitter.when(piece.isInTile, [&] {
      Point point = matrix.locate(emitter, origin.batch, row, column, width);
      copyAsynchronously(piece, point);
    });
  }
  fetchLoads(emitter, body, points);
}

/// Neighbouring threads take neighbours in a row, or in a column. With `inRuns`, each thread has
/// neighbouring rows, which share the words and scales of a quantised weight.
void TileCopy::dealPieces(int64_t threads, bool downColumns, bool inRuns) {
  int64_t across = tile.columns / width, total = tile.rows * across;
  int64_t passes = llvm::divideCeilSigned(total, threads);
  inRuns &= threads % across == 0 && total % threads == 0 && tile.getRowBytes() >= bankLineBytes;
  for (int64_t pass = 0; pass < passes; ++pass) {
    SymInt item = pass * threads + emitter.thread;
    SymInt row = downColumns ? floorMod(item, tile.rows)
                 : inRuns    ? floorDiv(emitter.thread, across) * passes + pass
                             : floorDiv(item, across);
    SymInt column = downColumns ? floorDiv(item, tile.rows) : floorMod(item, across);
    pieces.push_back({row, column * width, item <= total - 1});
  }
}

void TileCopy::copyAsynchronously(const Piece &piece, Point &point) {
  NarrowOperand operand = NarrowOperand::of(emitter, body);
  auto load = operand.element.getDefiningOp<LoadOp>();
  Point first;
  first.lanes = {1, (point.lanes.count >= 1).asInt()};
  for (auto [variable, coordinate] : point.coordinates)
    first.coordinates[variable] = coordinate.substitute(point.lanes.getLane(), 0);
  if (operand.condition) {
    SymBool condition = emitter.nameCondition(emitter.compute(operand.condition, first));
    first = emitter.mask(first, operand.keepsIf ? condition : !condition);
  }
  SymInt position = emitter.placeAccess(load.getPosition(), load.getIndices(), first);
  int64_t bytes = width * getByteSize(tile.dtype);
  Values operands = {
      tile.getAddress(emitter, piece.row, piece.column),
      emitter.getAddress(emitter.getPointer(load.getPointer()), tile.dtype, position)};
  // With a size of 0 the source is not read, and the piece is filled with zeros.
  bool isMasked = !first.lanes.isFull();
  if (isMasked)
    operands.push_back(emitter.select(emitter.test(first.lanes.count >= 1),
                                      emitter.integer(emitter.getI32Type(), bytes),
                                      emitter.integer(emitter.getI32Type(), 0)));
  // Only whole copies of 16 bytes can pass by the first-level cache.
  emitter.callIntrinsic(format("llvm.nvvm.cp.async.{}.shared.global.{}{}",
                               bytes == maxAccessBytes ? "cg" : "ca", bytes, isMasked ? ".s" : ""),
                        {}, operands);
}

void TileCopy::finish() {
  for (size_t number = 0; number < points.size(); ++number) {
    const Piece &piece = pieces[number];
    Value value = computeOperand(emitter, body, points[number], tile.dtype);
    emitter.when(piece.isInTile,
                 [&] { tile.store(emitter, value, piece.row, piece.column, width); });
  }
}

void ptx::commitCopies(CudaEmitter &emitter) {
  emitter.callIntrinsic("llvm.nvvm.cp.async.commit.group", {}, {});
}

void ptx::awaitCopies(CudaEmitter &emitter, int64_t pending) {
  emitter.callIntrinsic("llvm.nvvm.cp.async.wait.group", {},
                        emitter.integer(emitter.getI32Type(), pending));
}
