/// The template for Fourier transforms. A block computes one at a time by Stockham's method, in
/// which each pass takes a factor of the length, and each thread sums its outputs of that pass.
/// A length with a large prime factor goes by Bluestein's: a convolution with a chirp, which is two
/// transforms of a power of two.
#include "Fourier.h"

#include "Common/Elementary/Phasor.h"
#include "Loop/Coalescing.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using mlir::Value;

static constexpr int64_t maxFactor = 64;
/// A symbolic length counts as smooth if it divides this.
static constexpr int64_t smoothMultiple = (int64_t(1) << 24) * 729 * 625 * 49 * 11 * 13;
static constexpr int64_t maxTransformThreads = 512, maxSharedBufferBytes = 64 << 10;
/// Buffers that are too large for shared memory take about so much of the workspace, at most.
static constexpr int64_t maxWorkspaceBufferBytes = 256 << 20;

static SymBool isSmooth(SymInt length) {
  std::optional<int64_t> rest = length.getConstant();
  if (!rest)
    return length <= maxFactor || eq(floorMod(smoothMultiple, length), 0);
  for (int64_t factor = 2; factor <= maxFactor; ++factor)
    while (*rest > 1 && *rest % factor == 0)
      *rest /= factor;
  return *rest <= 1;
}

namespace {
enum FourierBody : size_t { PointBody, FrequencyBody };

class Fourier {
public:
  explicit Fourier(CudaEmitter &emitter)
      : emitter(emitter), operandType(emitter.getYieldedType(PointBody)),
        dtype(getComponentType(operandType)), length(emitter.kernel.getInner()[1]),
        needsChirp(!isSmooth(length)), capacity(where(needsChirp, boundPaddedLength(), length)),
        threads(fitPowerOfTwo(capacity, warpSize, maxTransformThreads)),
        tableBytes(capacity * 2 * getByteSize(dtype)) {
    for (size_t axis : {0, 2})
      batch.append(emitter.kernel.getParallelVariables()[axis], emitter.kernel.getParallel()[axis]);
    blocks = min(batch.count(), 8 * emitter.gpu.multiprocessors);
    if (!usesShared()) {
      blocks = min(blocks, ceilDiv(maxWorkspaceBufferBytes, max(2 * tableBytes, 1)));
      buffersOffset = emitter.reserveWorkspace(max(blocks, 1) * 2 * tableBytes);
    }
  }

  void emit() {
    rootsOffset = emitter.reserveWorkspace(tableBytes);
    forEachItem(emitter, capacity, "roots of unity", [&](SymInt index) {
      store(getRoot(index, getPaddedLength()), emitter.getWorkspace(rootsOffset), index);
    });
    emitter.onlyIf(needsChirp, [&] {
      chirpOffset = emitter.reserveWorkspace(tableBytes);
      spectrumOffset = emitter.reserveWorkspace(tableBytes);
      emitter.addStep({1, threads, "Bluestein's chirp"}, [&] { computeChirp(); });
    });
    emitter.addStep({blocks, threads, "Stockham's FFT"}, [&] {
      startBlock();
      emitter.loop(ceilDiv(batch.count() - emitter.block, blocks), [&](SymInt round) {
        emitTransform(batch.locate(emitter, round * blocks + emitter.block));
      });
    });
  }

private:
  SymInt boundPaddedLength() const {
    std::optional<int64_t> known = length.getConstant();
    return known ? SymInt(llvm::PowerOf2Ceil(2 * *known)) : 4 * length;
  }

  /// That of the transforms that are computed.
  SymInt getPaddedLength() {
    if (length.isConstant() || needsChirp.isFalse())
      return capacity;
    Value zeros = emitter.make<mlir::LLVM::CountLeadingZerosOp>(
        emitter.getI64Type(), emitter.evaluate(2 * length - 1), /*is_zero_poison=*/false);
    Value power = emitter.make<mlir::arith::ShLIOp>(emitter.evaluate(1),
                                                    emitter.evaluate(64 - emitter.name(zeros, 64)));
    return emitter.let(where(needsChirp, emitter.name(power), length), capacity.getRange().max);
  }

  bool usesShared() const { return (2 * tableBytes <= maxSharedBufferBytes).isTrue(); }

  /// The two buffers of a block follow each other.
  void startBlock() {
    padded = getPaddedLength();
    buffers = usesShared() ? emitter.reserveShared(2 * tableBytes.getRange().max)
                           : emitter.getWorkspace(buffersOffset + emitter.block * 2 * tableBytes);
  }

  Term toTerm(SymInt whole) {
    return {&emitter, emitter.convert(emitter.evaluate(whole), DType::I64, DType::F64)};
  }
  Phasor getRoot(SymInt steps, SymInt period) {
    return getRootOfUnity(toTerm(steps), toTerm(period), dtype);
  }
  Value getZero() { return emitter.constant(emitter.getElementType(dtype), 0); }
  Phasor toPhasor(const Values &parts) { return {{&emitter, parts[0]}, {&emitter, parts[1]}}; }
  static Values toValues(const Phasor &value) { return {value.real.value, value.imag.value}; }

  Phasor load(Value table, SymInt index) {
    Lanes parts{2};
    return toPhasor(emitter.unpack(emitter.load(table, dtype, 2 * index + parts.getLane(), parts)));
  }
  void store(const Phasor &value, Value table, SymInt index) {
    Lanes parts{2};
    emitter.store(emitter.pack(toValues(value)), table, dtype, 2 * index + parts.getLane(), parts);
  }

  /// Shares the indices out among the threads, and then waits for all.
  void forEachIndex(SymInt count, llvm::function_ref<void(SymInt)> visit) {
    emitter.loop(ceilDiv(count - emitter.thread, threads), [&](SymInt round) {
      visit(emitter.let(round * threads + emitter.thread, count - 1));
    });
    emitter.synchronize();
  }

  /// 4 if that divides `rest`, and else its least factor.
  SymInt chooseRadix(SymInt rest) {
    auto nameFactor = [&](const Values &factor) { return emitter.name(factor[0], maxFactor); };
    auto leavesRest = [&](const Values &factor) {
      return emitter.test(ne(floorMod(rest, nameFactor(factor)), 0));
    };
    auto raise = [&](const Values &factor) {
      return Values{emitter.evaluate(nameFactor(factor) + 1)};
    };
    Value first = emitter.evaluate(where(eq(floorMod(rest, 4), 0), 4, 2));
    return nameFactor(emitter.repeatWhile({first}, leavesRest, raise));
  }

  /// Joins each `radix` transforms of length `done` into one.
  void emitPass(SymInt from, SymInt done, SymInt radix) {
    SymInt joined = nameIndex(done * radix), distance = nameIndex(floorDiv(padded, radix));
    SymInt rootStride = nameIndex(floorDiv(padded, joined));
    Value roots = emitter.getWorkspace(rootsOffset);
    forEachIndex(padded, [&](SymInt output) {
      SymInt group = nameIndex(floorDiv(output, joined));
      SymInt frequency = nameIndex(output - group * joined);
      SymInt first = from + nameIndex(group * done + floorMod(frequency, done));
      SymInt turn = nameIndex(frequency * rootStride);
      Values initial = toValues(load(buffers, first));
      initial.push_back(emitter.evaluate(turn));
      Values sum = emitter.loop(radix - 1, initial, [&](SymInt step, const Values &carried) {
        SymInt root = emitter.name(carried[2], getLimit()), next = root + turn;
        Phasor term = load(buffers, first + (step + 1) * distance) * load(roots, root);
        Phasor total = toPhasor(carried);
        return Values{(total.real + term.real).value, (total.imag + term.imag).value,
                      emitter.evaluate(where(next < padded, next, next - padded))};
      });
      store(toPhasor(sum), buffers, padded - from + output);
    });
  }

  int64_t getLimit() const { return std::min(capacity.getRange().max, maxSize); }
  SymInt nameIndex(SymInt index) { return emitter.let(index, getLimit()); }

  /// Transforms the buffer that starts at `from`, and returns the start of the result.
  SymInt transform(SymInt from) {
    auto isUnfinished = [&](const Values &state) {
      return emitter.test(emitter.name(state[1], getLimit()) < padded);
    };
    auto advance = [&](const Values &state) -> Values {
      SymInt start = emitter.name(state[0], getLimit()), done = emitter.name(state[1], getLimit());
      SymInt radix = chooseRadix(nameIndex(floorDiv(padded, done)));
      emitPass(start, done, radix);
      return {emitter.evaluate(padded - start), emitter.evaluate(done * radix)};
    };
    Values initial = {emitter.evaluate(from), emitter.evaluate(1)};
    return emitter.name(emitter.repeatWhile(initial, isUnfinished, advance)[0], getLimit());
  }

  /// The convolution is circular, so the negative distances come last.
  void computeChirp() {
    startBlock();
    forEachIndex(padded, [&](SymInt index) {
      SymInt distance = emitter.let(min(index, padded - index));
      Phasor chirp = getRoot(floorMod(distance * distance, 2 * length), 2 * length);
      store(chirp, emitter.getWorkspace(chirpOffset), index);
      store({chirp.real, -chirp.imag}, buffers, index);
    });
    SymInt start = transform(0);
    forEachIndex(padded, [&](SymInt index) {
      Term scale = 1.0 / toTerm(padded);
      scale = dtype == DType::F32 ? toSingle(scale) : scale;
      Phasor value = load(buffers, start + index);
      store({value.real * scale, value.imag * scale}, emitter.getWorkspace(spectrumOffset), index);
    });
  }

  Phasor applyChirp(const Phasor &value, SymInt index) {
    auto multiply = [&] {
      return toValues(value * load(emitter.getWorkspace(chirpOffset), index));
    };
    return toPhasor(emitter.choose(needsChirp, multiply, toValues(value)));
  }

  Phasor readPoint(Point point) {
    Value value = emitter.run(emitter.getBody(PointBody), point);
    if (!isComplex(operandType))
      return toPhasor({value, getZero()});
    return toPhasor({emitter.map(MapKind::Real, operandType, {value}),
                     emitter.map(MapKind::Imag, operandType, {value})});
  }

  void writeFrequency(const Phasor &phasor, const Point &row, SymInt frequency) {
    mlir::Block &body = emitter.getBody(FrequencyBody);
    ProductOp product = *body.getOps<ProductOp>().begin();
    Value value = phasor.real.value, imag = phasor.imag.value;
    // For real points, the frequency 0 and that of half the length are real, whatever the rounding.
    if (!isComplex(operandType))
      imag = emitter.select(emitter.test(eq(frequency, 0) || eq(2 * frequency, length)), getZero(),
                            imag);
    if (isComplex(getDType(product)))
      value = emitter.map(MapKind::Complex, dtype, {value, imag});
    Point point = row.with(emitter.kernel.getParallelVariables()[1], frequency);
    point.values[product] = value;
    emitter.run(body, point);
  }

  /// A transform between two swaps of the parts is the inverse one.
  SymInt convolve(SymInt start) {
    forEachIndex(padded, [&](SymInt index) {
      Phasor factor = load(emitter.getWorkspace(spectrumOffset), index);
      store((load(buffers, start + index) * factor).swapParts(), buffers, start + index);
    });
    SymInt result = transform(start);
    forEachIndex(length, [&](SymInt index) {
      store(load(buffers, result + index).swapParts(), buffers, result + index);
    });
    return result;
  }

  void emitTransform(const Point &row) {
    forEachIndex(padded, [&](SymInt index) {
      auto read = [&] {
        Point point = row.with(emitter.kernel.getInnerVariables()[0], index);
        return toValues(applyChirp(readPoint(point), index));
      };
      SymBool isPoint = index < emitter.kernel.getInner()[0];
      store(toPhasor(emitter.choose(isPoint, read, {getZero(), getZero()})), buffers, index);
    });
    SymInt start = transform(0);
    auto emitConvolution = [&] { return Values{emitter.evaluate(convolve(start))}; };
    start = emitter.name(emitter.choose(needsChirp, emitConvolution, {emitter.evaluate(start)})[0],
                         getLimit());
    forEachIndex(emitter.kernel.getParallel()[1], [&](SymInt frequency) {
      writeFrequency(applyChirp(load(buffers, start + frequency), frequency), row, frequency);
    });
  }

  CudaEmitter &emitter;
  DType operandType, dtype;
  SymInt length;
  SymBool needsChirp;
  /// The room in each table and buffer.
  SymInt capacity;
  int64_t threads;
  SymInt tableBytes;
  Axes batch;
  SymInt blocks;
  SymInt buffersOffset, rootsOffset, chirpOffset, spectrumOffset;

  // Of the current step.
  SymInt padded;
  Value buffers;
};
} // namespace

void ptx::emitFourierKernel(CudaEmitter &emitter) { Fourier(emitter).emit(); }
