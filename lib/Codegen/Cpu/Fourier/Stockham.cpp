#include "Stockham.h"

#include "Common/Arithmetic.h"
#include "Cpu/Matmul/Outline.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

/// In the order of the passes. A butterfly's code grows with the square of an odd radix.
static constexpr std::array<int64_t, 11> radices = {8, 4, 2, 3, 5, 7, 11, 13, 17, 19, 23};
/// A symbolic length needs code for each radix that it might have, so it gets only the first.
static constexpr size_t symbolicRadixCount = 6;
/// Its divisors are all the lengths with those radices that are likely to be met.
static constexpr int64_t smoothMultiple = (int64_t(1) << 24) * 243 * 625 * 49;
/// How many vectors may be written past the end of a plane. It is odd, so that planes whose size is
/// a power of two fall into different sets of the cache.
static constexpr int64_t spareVectors = 9;

static SymInt addSpare(const KernelEmitter &emitter, DType dtype, SymInt count) {
  int64_t width = emitter.target.vectorBytes / getByteSize(dtype);
  return (ceilDiv(count, width) + spareVectors) * width;
}

Planes::Planes(KernelEmitter &emitter, DType dtype, SymInt count)
    : emitter(emitter), dtype(dtype), distance(addSpare(emitter, dtype, count)),
      pointer(emitter.reserveScratch(2 * distance * getByteSize(dtype))) {
  distance = emitter.let(distance);
}

Phasor Planes::load(SymInt first, const Lanes &lanes) const {
  auto loadPart = [&](SymInt start) {
    return Term{&emitter, emitter.load(pointer, dtype, start + first + lanes.getLane(), lanes)};
  };
  return {loadPart(0), loadPart(distance)};
}

void Planes::store(const Phasor &phasor, SymInt first, const Lanes &lanes) const {
  emitter.store(phasor.real.value, pointer, dtype, first + lanes.getLane(), lanes);
  emitter.store(phasor.imag.value, pointer, dtype, distance + first + lanes.getLane(), lanes);
}

void Planes::clear(SymInt first, SymInt end) const {
  Lanes lanes{emitter.target.vectorBytes / getByteSize(dtype)};
  Term zero{&emitter, emitter.constant(emitter.getElementType(dtype), 0)};
  emitter.loop(ceilDiv(end - first, lanes.width),
               [&](SymInt vector) { store({zero, zero}, first + vector * lanes.width, lanes); });
}

Term codegen::toDoubles(CodeBuilder &builder, SymInt whole, const Lanes &lanes) {
  Value value = emitCast(builder, builder.evaluate(whole), DType::I64, DType::F64);
  return {&builder, builder.splat(value, lanes.width)};
}

SymBool Stockham::accepts(SymInt length) {
  std::optional<int64_t> rest = length.getConstant();
  if (!rest)
    return eq(floorMod(smoothMultiple, length), 0);
  for (int64_t radix : radices)
    while (*rest % radix == 0)
      *rest /= radix;
  return *rest == 1;
}

Stockham::Stockham(KernelEmitter &emitter, DType dtype, SymInt length, SymInt batch,
                   SymInt maxLength, SymInt maxBatch)
    : emitter(emitter), dtype(dtype), width(emitter.target.vectorBytes / getByteSize(dtype)),
      length(length), batch(batch),
      bufferSize(addSpare(emitter, dtype, ceilDiv(maxLength, width) * width * maxBatch)),
      buffers(emitter, dtype, 2 * bufferSize), twiddles(emitter, dtype, maxLength) {
  bufferSize = emitter.let(bufferSize);
  resultStart = forEachPass([](const Pass &, int64_t) {}).from;
}

/// Runs `body` for as long as `radix` divides the first of the values that it carries.
static Values loopWhileDivisible(CodeBuilder &builder, int64_t radix, const Values &initial,
                                 llvm::function_ref<Values(const Values &)> body) {
  namespace scf = mlir::scf;
  auto leaveEmpty = [](mlir::OpBuilder &, mlir::Location, mlir::ValueRange) {};
  auto loop = scf::WhileOp::create(builder, mlir::ValueRange(initial).getTypes(), initial,
                                   leaveEmpty, leaveEmpty);
  CodeBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBeforeBody());
  SymBool divides = eq(floorMod(builder.name(loop.getBeforeArguments()[0]), radix), 0);
  scf::ConditionOp::create(
      builder, emitCast(builder, builder.evaluate(divides.asInt()), DType::I64, DType::Bool),
      loop.getBeforeArguments());
  builder.setInsertionPointToStart(loop.getAfterBody());
  scf::YieldOp::create(
      builder, body(Values(loop.getAfterArguments().begin(), loop.getAfterArguments().end())));
  return loop.getResults();
}

Stockham::Pass Stockham::forEachPass(llvm::function_ref<void(const Pass &, int64_t)> visit) {
  auto advance = [&](const Pass &pass, int64_t radix) -> Pass {
    visit(pass, radix);
    return {floorDiv(pass.length, radix), pass.stride * radix, getOtherBuffer(pass.from)};
  };
  Pass pass{length, batch, 0};
  if (length.isConstant()) {
    for (int64_t radix : radices)
      while (floorMod(pass.length, radix) == 0)
        pass = advance(pass, radix);
    return pass;
  }
  auto toValues = [&](const Pass &each) -> Values {
    return {emitter.evaluate(each.length), emitter.evaluate(each.stride),
            emitter.evaluate(each.from)};
  };
  auto toPass = [&](const Values &values) -> Pass {
    return {emitter.name(values[0]), emitter.name(values[1]), emitter.name(values[2])};
  };
  for (int64_t radix : llvm::ArrayRef(radices).take_front(symbolicRadixCount))
    pass = toPass(loopWhileDivisible(emitter, radix, toValues(pass), [&](const Values &state) {
      return toValues(advance(toPass(state), radix));
    }));
  return pass;
}

/// Each pass has a row of twiddles for each frequency of its butterfly but the first.
SymInt Stockham::locateTwiddle(SymInt passLength, SymInt points, SymInt frequency,
                               SymInt point) const {
  return length - passLength + (frequency - 1) * points + point;
}

void Stockham::computeTwiddles() {
  // One loop over a list of the passes needs the code for the roots only once.
  constexpr int64_t maxPasses = 48;
  Value lengths = emitter.reserveScratch((maxPasses + 1) * getByteSize(DType::I64));
  Value count = emitter.reserveScratch(getByteSize(DType::I64));
  auto loadInteger = [&](Value list, SymInt at) {
    return emitter.name(emitter.load(list, DType::I64, at));
  };
  emitter.store(emitter.evaluate(0), count, DType::I64, 0);
  emitter.store(emitter.evaluate(length), lengths, DType::I64, 0);
  forEachPass([&](const Pass &pass, int64_t radix) {
    SymInt next = loadInteger(count, 0) + 1;
    emitter.store(emitter.evaluate(floorDiv(pass.length, radix)), lengths, DType::I64, next);
    emitter.store(emitter.evaluate(next), count, DType::I64, 0);
  });

  Lanes lanes{emitter.target.vectorBytes / getByteSize(DType::F64)};
  auto toFloat = [&](SymInt whole) { return toDoubles(emitter, whole, lanes); };
  emitter.loop(loadInteger(count, 0), [&](SymInt number) {
    SymInt period = loadInteger(lengths, number), points = loadInteger(lengths, number + 1);
    emitter.loop(floorDiv(period, points) - 1, [&](SymInt row) {
      emitter.loop(ceilDiv(points, lanes.width), [&](SymInt vector) {
        Term point = toFloat(vector * lanes.width) + toFloat(lanes.getLane());
        twiddles.store(getRootOfUnity(point * toFloat(row + 1), toFloat(period), dtype),
                       locateTwiddle(period, points, row + 1, vector * lanes.width), lanes);
      });
    });
  });
}

/// One butterfly, or a vector of them, with its twiddles applied.
Phasors Stockham::emitStep(const Pass &pass, int64_t radix, SymInt point, SymInt offset,
                           const Lanes &lanes, const Lanes &twiddleLanes) {
  SymInt points = floorDiv(pass.length, radix);
  Phasors inputs;
  for (int64_t index = 0; index < radix; ++index)
    inputs.push_back(
        buffers.load(pass.from + (index * points + point) * pass.stride + offset, lanes));
  Phasors outputs = emitButterfly(inputs);
  for (int64_t frequency = 1; frequency < radix && points != 1; ++frequency) {
    Phasor twiddle =
        twiddles.load(locateTwiddle(pass.length, points, frequency, point), twiddleLanes);
    for (Term *part : {&twiddle.real, &twiddle.imag})
      part->value = emitter.splat(part->value, lanes.width);
    outputs[frequency] = outputs[frequency] * twiddle;
  }
  return outputs;
}

/// Covers [0, count) with whole vectors, of which the last overlaps the one before. If there is
/// only one it may reach past the end, so what follows must be written later.
static void coverWithVectors(CodeBuilder &builder, SymInt count, int64_t width,
                             llvm::function_ref<void(SymInt)> body) {
  builder.loop(ceilDiv(count, width), [&](SymInt vector) {
    bool isEven = floorMod(count, width) == 0;
    body(isEven ? vector * width : builder.let(max(min(vector * width, count - width), 0)));
  });
}

void Stockham::emitPass(const Pass &pass, int64_t radix) {
  Lanes lanes{int64_t(llvm::PowerOf2Ceil(std::min(pass.stride.getRange().max, width)))};
  emitter.loop(floorDiv(pass.length, radix), [&](SymInt point) {
    coverWithVectors(emitter, pass.stride, lanes.width, [&](SymInt offset) {
      for (auto [frequency, output] :
           llvm::enumerate(emitStep(pass, radix, point, offset, lanes, {})))
        buffers.store(
            output, getOtherBuffer(pass.from) + (point * radix + frequency) * pass.stride + offset,
            lanes);
    });
  });
}

/// Gives the first lane of each vector, then the second of each, and so on. Each round zips the
/// first half of the vectors with the second.
static Phasors interleave(Phasors vectors, int64_t width) {
  for (size_t round = 1; round < vectors.size(); round *= 2) {
    Phasors next;
    for (size_t number = 0; number < vectors.size(); ++number) {
      llvm::SmallVector<int64_t> picks;
      for (int64_t lane = 0; lane < width; ++lane)
        picks.push_back(int64_t(number % 2) * width / 2 + lane / 2 + lane % 2 * width);
      auto zip = [&](Term Phasor::*part) {
        Term lhs = vectors[number / 2].*part, rhs = vectors[(number + vectors.size()) / 2].*part;
        return Term{lhs.builder,
                    lhs.builder->make<mlir::vector::ShuffleOp>(lhs.value, rhs.value, picks)};
      };
      next.push_back({zip(&Phasor::real), zip(&Phasor::imag)});
    }
    vectors = next;
  }
  return vectors;
}

/// With nothing interleaved yet, the vectors run along the points.
void Stockham::emitFirstPassOfOne(const Pass &pass, int64_t radix) {
  Lanes lanes{width};
  coverWithVectors(emitter, floorDiv(pass.length, radix), width, [&](SymInt point) {
    Phasors outputs = emitStep({pass.length, 1, pass.from}, radix, point, 0, lanes, lanes);
    for (auto [number, output] : llvm::enumerate(interleave(outputs, width)))
      buffers.store(output, getOtherBuffer(pass.from) + point * radix + number * width, lanes);
  });
}

void Stockham::transform() {
  if (call) {
    emitter.clone(*call);
    return;
  }
  emitOutlined(emitter, "passes", [&] {
    forEachPass([&](const Pass &pass, int64_t radix) {
      bool mayBeFirst = !length.isConstant() || pass.length == length;
      emitter.when(
          eq(pass.stride, 1) && (mayBeFirst && llvm::isPowerOf2_64(radix)),
          [&] { emitFirstPassOfOne(pass, radix); }, [&] { emitPass(pass, radix); });
    });
  });
  call = &*std::prev(emitter.getInsertionPoint());
}
