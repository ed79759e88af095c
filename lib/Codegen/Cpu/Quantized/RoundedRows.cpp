#include "RoundedRows.h"

#include "Common/Arithmetic.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/Matmul/MatmulProblem.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace rushlight;
using namespace rushlight::codegen;
using enum DType;
using mlir::Value;

static Value reinterpret(CodeBuilder &builder, Value value, DType dtype) {
  return builder.make<mlir::arith::BitcastOp>(
      CodeBuilder::getTypeLike(value, builder.getElementType(dtype)), value);
}

/// Combines all lanes of all vectors of i32.
static Value combineAll(CodeBuilder &builder, Combiner combiner, const Values &vectors) {
  Value combined = vectors.front();
  for (Value vector : llvm::drop_begin(vectors))
    combined = emitCombine(builder, combiner, I32, combined, vector);
  return emitCombineLanes(builder, combiner, I32, combined);
}

int64_t RoundedRows::Record::getByteCount(const ByteFormat &format) {
  return format.blockDepth + 4 * (1 + 2 * format.countRuns());
}

void RoundedRows::Record::write(const Values &vectors) const {
  constexpr double greatestCode = 127;
  // Below this the inverse of the scale would overflow.
  constexpr double leastMagnitude = 0x1p-120;
  // Adding this rounds a float to a whole number, which is then in its low bits. Unlike a
  // conversion, that is defined for NaN.
  constexpr double rounder = 0x1.8p23;
  auto apply = [&](MapKind kind, Value lhs, Value rhs) {
    return emitMap(emitter, kind, F32, {lhs, rhs});
  };
  auto number = [&](double value) { return emitter.constant(emitter.getF32Type(), value); };
  Lanes whole{countLanes(emitter.target, F32)};

  // As integers, magnitudes keep their order, and NaN is the greatest.
  Values magnitudes = llvm::map_to_vector(vectors, [&](Value vector) {
    return reinterpret(emitter, emitMap(emitter, MapKind::Abs, F32, {vector}), I32);
  });
  Value greatest = reinterpret(emitter, combineAll(emitter, Combiner::Max, magnitudes), F32);
  Value floor = reinterpret(emitter, number(leastMagnitude), I32);
  Value divisor =
      emitCombine(emitter, Combiner::Max, I32, reinterpret(emitter, greatest, I32), floor);
  Value inverse = apply(MapKind::Div, number(greatestCode), reinterpret(emitter, divisor, F32));
  Value scale = apply(MapKind::Add, apply(MapKind::Mul, greatest, number(1 / greatestCode)),
                      apply(MapKind::Sub, greatest, greatest));
  emitter.store(scale, address, F32, getScalePlace());

  Values codes;
  for (auto [place, vector] : llvm::enumerate(vectors)) {
    Value shifted = emitMultiplyAdd(emitter, F32, vector, emitter.splat(inverse, whole.width),
                                    emitter.splat(number(rounder), whole.width));
    codes.push_back(
        emitMap(emitter, MapKind::Sub, I32,
                {reinterpret(emitter, shifted, I32), reinterpret(emitter, number(rounder), I32)}));
    emitter.store(emitCast(emitter, codes.back(), I32, I8), address, I8,
                  place * whole.width + whole.getLane(), whole);
  }
  int64_t perRun = format.runDepth / whole.width;
  for (int64_t run = 0; run < format.countRuns(); ++run)
    writeSums(run, Values(llvm::ArrayRef(codes).slice(run * perRun, perRun)), scale);
}

void RoundedRows::Record::writeSums(int64_t run, const Values &codes, Value scale) const {
  Value sum = combineAll(emitter, Combiner::Sum, codes);
  if (format.getBias() != 0)
    emitter.store(emitMap(emitter, MapKind::Mul, I32,
                          {sum, emitter.integer(sum.getType(), format.getBias())}),
                  address, I32, getSumsPlace(run));
  if (format.hasOffsets)
    emitter.store(emitMap(emitter, MapKind::Mul, F32, {emitCast(emitter, sum, I32, F32), scale}),
                  address, F32, getSumsPlace(run) + 1);
}

Value RoundedRows::Record::load(DType dtype, SymInt place) const {
  return emitter.splat(emitter.load(address, dtype, place), countLanes(emitter.target, dtype));
}

Value RoundedRows::Record::loadQuad(SymInt number) const { return load(I32, number); }
Value RoundedRows::Record::loadScale() const { return load(F32, getScalePlace()); }
Value RoundedRows::Record::loadSum(int64_t run) const { return load(F32, getSumsPlace(run) + 1); }

Value RoundedRows::Record::loadBiasSum(int64_t run) const {
  if (format.getBias() != 0)
    return load(I32, getSumsPlace(run));
  return emitter.splat(emitIdentity(emitter, Combiner::Sum, I32), countLanes(emitter.target, I32));
}

RoundedRows::RoundedRows(KernelEmitter &emitter, const ByteFormat &format,
                         const ByteSchedule &schedule)
    : emitter(emitter), format(format), schedule(schedule) {
  int64_t rowBytes = schedule.stripBlocks * Record::getByteCount(format);
  SymInt strips = ceilDiv(format.blocks, schedule.stripBlocks);
  records = {emitter.reserveScratch(strips * schedule.blockRows * rowBytes), U8, rowBytes};
}

Matrix RoundedRows::getStrip(SymInt strip) const {
  return getSubmatrix(emitter, records, strip * schedule.blockRows);
}

RoundedRows::Record RoundedRows::getRecord(const Matrix &strip, SymInt row, SymInt block) const {
  return {emitter, format,
          getSubmatrix(emitter, strip, row, block * Record::getByteCount(format)).pointer};
}

/// The block has `depth` elements, and zeros after them.
void RoundedRows::fillBlock(const Point &point, SymInt row, SymInt block, int64_t depth) const {
  int64_t lanes = countLanes(emitter.target, F32);
  Value zero = emitter.splat(emitIdentity(emitter, Combiner::Sum, F32), lanes);
  Values vectors(format.blockDepth / lanes, zero);
  for (int64_t first = 0; first < depth; first += lanes) {
    Lanes some{lanes, std::min(lanes, depth - first)};
    Point at =
        point.along(emitter.kernel.getInnerVariables()[0], block * format.blockDepth + first, some);
    Value vector = emitter.splat(emitter.run(emitter.getBody(LeftBody), at), lanes);
    vectors[first / lanes] =
        some.isFull() ? vector : emitter.select(emitter.getMask(some), vector, zero);
  }
  Matrix strip = getStrip(floorDiv(block, schedule.stripBlocks));
  getRecord(strip, row, floorMod(block, schedule.stripBlocks)).write(vectors);
}

void RoundedRows::fill(const Point &point, const Span &rows) const {
  int64_t depth = *emitter.kernel.getInner()[0].getConstant(), whole = depth / format.blockDepth;
  emitter.loop(rows.count, [&](SymInt row) {
    Point inRow = point.with(rows.variable, rows.first + row);
    emitter.loop(whole, [&](SymInt block) { fillBlock(inRow, row, block, format.blockDepth); });
    if (whole < format.blocks)
      fillBlock(inRow, row, whole, depth % format.blockDepth);
  });
}
