#include "RoundedRows.h"

#include "Common/Arithmetic.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/Matmul/MatmulProblem.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using enum DType;
using mlir::Value;

static constexpr double greatestCode = 127;
/// Adding this rounds a float to a whole number, which is then in its low bits. Unlike a
/// conversion, that is defined for NaN.
static constexpr float rounder = 0x1.8p23;

static Value reinterpret(CodeBuilder &builder, Value value, DType dtype) {
  return builder.make<mlir::arith::BitcastOp>(
      CodeBuilder::getTypeLike(value, builder.getElementType(dtype)), value);
}

RoundedTile::RoundedTile(KernelEmitter &emitter, const ByteFormat &format,
                         const ByteSchedule &schedule, Value address)
    : rows(schedule.tileRows),
      capacity(llvm::alignTo(rows * schedule.stripBlocks, countLanes(emitter.target, F32))),
      emitter(emitter), format(format), address(address), whole{countLanes(emitter.target, F32)} {}

int64_t RoundedTile::getSumsPlace(int64_t run) const {
  return getBiasSumsPlace(format.getBias() != 0 ? format.countRuns() : 0) +
         (format.hasOffsets ? run * capacity : 0);
}

Value RoundedTile::load(DType dtype, SymInt place) const {
  return emitter.splat(emitter.load(address, dtype, place), whole.width);
}

Value RoundedTile::loadQuad(SymInt number, SymInt quad) const {
  return load(I32, number * (format.blockDepth / CodeLayout::quadDepth) + quad);
}

Value RoundedTile::loadScale(SymInt number) const { return load(F32, getScalesPlace() + number); }

Value RoundedTile::loadBiasSum(SymInt number, int64_t run) const {
  if (format.getBias() != 0)
    return load(I32, getBiasSumsPlace(run) + number);
  return emitter.splat(emitIdentity(emitter, Combiner::Sum, I32), whole.width);
}

Value RoundedTile::loadSum(SymInt number, int64_t run) const {
  return load(F32, getSumsPlace(run) + number);
}

void RoundedTile::storeBytes(SymInt number, int64_t first, Value bytes) const {
  emitter.store(bytes, address, I8, number * format.blockDepth + first + whole.getLane(), whole);
}

void RoundedTile::storeScales(SymInt number, Value scales) const {
  emitter.store(scales, address, F32, getScalesPlace() + number + whole.getLane(), whole);
}

void RoundedTile::storeSums(SymInt number, int64_t run, Value sums) const {
  SymInt numbers = number + whole.getLane();
  if (format.getBias() != 0)
    emitter.store(emitMap(emitter, MapKind::Mul, I32,
                          {sums, emitter.integer(sums.getType(), format.getBias())}),
                  address, I32, getBiasSumsPlace(run) + numbers, whole);
  if (format.hasOffsets)
    emitter.store(emitMap(emitter, MapKind::Mul, F32,
                          {emitCast(emitter, sums, I32, F32),
                           emitter.load(address, F32, getScalesPlace() + numbers, whole)}),
                  address, F32, getSumsPlace(run) + numbers, whole);
}

RoundedRows::RoundedRows(KernelEmitter &emitter, const ByteFormat &format,
                         const ByteSchedule &schedule)
    : emitter(emitter), format(format), schedule(schedule), whole{countLanes(emitter.target, F32)} {
  auto reserve = [&](DType dtype, SymInt rows, int64_t columns) {
    return Matrix{emitter.reserveScratch(rows * columns * getByteSize(dtype)), dtype, columns};
  };
  RoundedTile tile(emitter, format, schedule, nullptr);
  tiles = reserve(U8, schedule.countStrips(format) * schedule.countTiles(), tile.getByteCount());
  elements = reserve(F32, tile.capacity, format.blockDepth);
  spread = reserve(I32, tile.capacity, format.countRuns() * whole.width);
  inverses = reserve(F32, tile.capacity, 1);
}

RoundedTile RoundedRows::getTile(SymInt strip, SymInt tile) const {
  return {emitter, format, schedule,
          getSubmatrix(emitter, tiles, strip * schedule.countTiles() + tile).pointer};
}

Value RoundedRows::loadVector(const Matrix &matrix, SymInt row, int64_t column) const {
  return emitter.load(matrix.pointer, matrix.dtype,
                      row * matrix.rowStride + column + whole.getLane(), whole);
}

void RoundedRows::storeVector(Value vector, const Matrix &matrix, SymInt row,
                              int64_t column) const {
  emitter.store(vector, matrix.pointer, matrix.dtype,
                row * matrix.rowStride + column + whole.getLane(), whole);
}

Value RoundedRows::combineSpread(Combiner combiner, SymInt number, int64_t run) const {
  Values vectors;
  llvm::SmallVector<int64_t> evens, odds;
  for (int64_t lane = 0; lane < whole.width; ++lane) {
    vectors.push_back(loadVector(spread, number + lane, run * whole.width));
    evens.push_back(2 * lane);
    odds.push_back(2 * lane + 1);
  }
  // Each round combines neighbouring lanes, and so puts two vectors in one.
  for (size_t count = vectors.size() / 2; count > 0; count /= 2)
    for (size_t pair = 0; pair < count; ++pair) {
      Value first = vectors[2 * pair], second = vectors[2 * pair + 1];
      Value even = emitter.make<mlir::vector::ShuffleOp>(first, second, evens);
      vectors[pair] = emitCombine(emitter, combiner, I32, even,
                                  emitter.make<mlir::vector::ShuffleOp>(first, second, odds));
    }
  return vectors.front();
}

/// The block has `depth` elements, and zeros after them.
void RoundedRows::readBlock(const Point &row, SymInt first, int64_t depth, SymInt number) const {
  Value zero = emitter.splat(emitIdentity(emitter, Combiner::Sum, F32), whole.width), greatest;
  for (int64_t place = 0; place < format.blockDepth; place += whole.width) {
    Value vector = zero;
    if (place < depth) {
      Lanes some{whole.width, std::min(whole.width, depth - place)};
      Point at = row.along(emitter.kernel.getInnerVariables()[0], first + place, some);
      vector = emitter.splat(emitter.run(emitter.getBody(LeftBody), at), whole.width);
      if (!some.isFull())
        vector = emitter.select(emitter.getMask(some), vector, zero);
    }
    storeVector(vector, elements, number, place);
    // As integers, magnitudes keep their order, and NaN is the greatest.
    Value magnitude = reinterpret(emitter, emitMap(emitter, MapKind::Abs, F32, {vector}), I32);
    greatest = greatest ? emitCombine(emitter, Combiner::Max, I32, greatest, magnitude) : magnitude;
  }
  storeVector(greatest, spread, number, 0);
}

void RoundedRows::chooseScales(const RoundedTile &tile, SymInt number) const {
  // Below this the inverse of the scale would overflow.
  constexpr double leastMagnitude = 0x1p-120;
  Value bits = combineSpread(Combiner::Max, number, 0), greatest = reinterpret(emitter, bits, F32);
  auto apply = [&](MapKind kind, Value lhs, Value rhs) {
    return emitMap(emitter, kind, F32, {lhs, rhs});
  };
  auto constant = [&](double value) { return emitter.constant(greatest.getType(), value); };
  Value divisor = emitCombine(emitter, Combiner::Max, I32, bits,
                              reinterpret(emitter, constant(leastMagnitude), I32));
  storeVector(apply(MapKind::Div, constant(greatestCode), reinterpret(emitter, divisor, F32)),
              inverses, number, 0);
  Value scales = apply(MapKind::Mul, greatest, constant(1 / greatestCode));
  tile.storeScales(number, apply(MapKind::Add, scales, apply(MapKind::Sub, greatest, greatest)));
}

void RoundedRows::roundBlock(const RoundedTile &tile, SymInt number) const {
  Value inverse = emitter.splat(emitter.load(inverses.pointer, F32, number), whole.width);
  for (int64_t run = 0; run < format.countRuns(); ++run) {
    Value sums;
    for (int64_t offset = 0; offset < format.runDepth; offset += whole.width) {
      int64_t place = run * format.runDepth + offset;
      Value shifted = emitMultiplyAdd(emitter, F32, loadVector(elements, number, place), inverse,
                                      emitter.constant(inverse.getType(), rounder));
      Value bits = reinterpret(emitter, shifted, I32);
      tile.storeBytes(number, place, emitCast(emitter, bits, I32, I8));
      sums = sums ? emitCombine(emitter, Combiner::Sum, I32, sums, bits) : bits;
    }
    if (format.needsSums())
      storeVector(sums, spread, number, run * whole.width);
  }
}

void RoundedRows::addUpRuns(const RoundedTile &tile, SymInt number) const {
  for (int64_t run = 0; run < format.countRuns(); ++run) {
    Value sums = combineSpread(Combiner::Sum, number, run);
    // Each term has brought the bits of `rounder` with it.
    Value excess =
        emitter.integer(sums.getType(), format.runDepth * llvm::bit_cast<int32_t>(rounder));
    tile.storeSums(number, run, emitMap(emitter, MapKind::Sub, I32, {sums, excess}));
  }
}

void RoundedRows::fill(const Point &point, const Span &rows) const {
  int64_t depth = *emitter.kernel.getInner()[0].getConstant();
  int64_t wholeBlocks = depth / format.blockDepth;
  auto fillTile = [&](SymInt firstRow, const Span &blocks, const RoundedTile &tile) {
    SymInt unbroken = wholeBlocks == format.blocks
                          ? blocks.count
                          : emitter.let(min(blocks.count, wholeBlocks - blocks.first));
    emitter.loop(tile.rows, [&](SymInt row) {
      SymInt read = emitter.let(min(firstRow + row, rows.count - 1));
      Point inRow = point.with(rows.variable, rows.first + read);
      emitter.loop(unbroken, [&](SymInt block) {
        readBlock(inRow, (blocks.first + block) * format.blockDepth, format.blockDepth,
                  tile.getNumber(block, row));
      });
      emitter.when(unbroken < blocks.count, [&] {
        readBlock(inRow, wholeBlocks * format.blockDepth, depth % format.blockDepth,
                  tile.getNumber(unbroken, row));
      });
    });
    SymInt count = blocks.count * tile.rows, vectors = ceilDiv(count, whole.width);
    emitter.loop(vectors, [&](SymInt vector) { chooseScales(tile, vector * whole.width); });
    emitter.loop(count, [&](SymInt number) { roundBlock(tile, number); });
    if (format.needsSums())
      emitter.loop(vectors, [&](SymInt vector) { addUpRuns(tile, vector * whole.width); });
  };
  emitter.loop(ceilDiv(rows.count, schedule.tileRows), [&](SymInt tile) {
    emitter.loop(schedule.countStrips(format), [&](SymInt strip) {
      fillTile(tile * schedule.tileRows,
               getBlock(emitter, {}, format.blocks, strip, schedule.stripBlocks),
               getTile(strip, tile));
    });
  });
}
