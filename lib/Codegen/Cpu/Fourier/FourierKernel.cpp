/// The template for Fourier transforms. A work item copies one transform, or one for each lane of a
/// vector, into scratch memory, and computes it there.
#include "FourierKernel.h"

#include "Bluestein.h"
#include "Common/Arithmetic.h"
#include "Cpu/MatrixCopy.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

/// A transform by itself fills its vectors from this length on, if 8 divides it.
static constexpr int64_t minLengthAlone = 64;
/// Up to this length, a vector of transforms stays in the second-level cache.
static constexpr int64_t maxCachedLength = 2048;
static constexpr int64_t cyclesPerPoint = 4, setupCyclesPerPoint = 2, bluesteinCostFactor = 4;

namespace {
enum FourierBody : size_t { PointBody, FrequencyBody };

/// The transforms of one item lie side by side along the inner axis, as columns, or follow each
/// other along the outer one, as rows.
class FourierKernel {
public:
  explicit FourierKernel(KernelEmitter &emitter)
      : emitter(emitter), operandType(emitter.getYieldedType(PointBody)),
        dtype(getComponentType(operandType)),
        width(emitter.target.vectorBytes / getByteSize(dtype)),
        variables(emitter.kernel.getParallelVariables()), outer(emitter.kernel.getParallel()[0]),
        inner(emitter.kernel.getParallel()[2]),
        sizes{emitter.kernel.getInner()[1], emitter.kernel.getInner()[0],
              emitter.kernel.getParallel()[1]} {}

  Workload emit() {
    SymInt length = sizes.length;
    SymBool isSmooth = Stockham::accepts(length), isCached = length <= maxCachedLength;
    SymBool hasColumns = isSmooth && inner > 1 && (2 * inner >= width || isCached);
    SymBool hasRows = isSmooth && inner == 1 && 2 * outer >= width && isCached &&
                      (length < minLengthAlone || ne(floorMod(length, 8), 0));
    SymInt batch = where(hasColumns || hasRows, width, 1);
    SymInt maxPadded = where(isSmooth, length, Bluestein::boundPaddedLength(sizes));
    Shape counts = {ceilDiv(outer, where(hasRows, width, 1)),
                    ceilDiv(inner, where(hasColumns, width, 1))};

    auto decide = [&](SymBool condition) {
      return SymBool::fromBit(emitter.let(condition.asInt(), 1));
    };
    takesColumns = decide(hasColumns);
    takesRows = decide(hasRows);
    needsChirp = decide(!isSmooth);
    SymInt padded = length;
    if (!needsChirp.isFalse())
      padded =
          emitter.let(where(needsChirp, Bluestein::choosePaddedLength(emitter, sizes), length));
    fft.emplace(emitter, dtype, padded, emitter.let(batch, width), maxPadded, batch);
    if (!needsChirp.isFalse())
      bluestein.emplace(emitter, *fft, dtype, sizes, padded);

    emitter.when(!emitter.keepBlock(0), [&] {
      fft->computeTwiddles();
      emitter.when(needsChirp, [&] { bluestein->computeChirps(); });
    });
    SymInt strips = emitter.let(counts[1]);
    emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
      SymInt item = emitter.begin + offset, block = emitter.let(floorDiv(item, strips));
      emitItem(emitter.let(block * where(takesRows, width, 1)),
               emitter.let((item - block * strips) * where(takesColumns, width, 1)));
    });
    SymInt cost = length * where(isSmooth, 1, bluesteinCostFactor);
    return {product(counts), outer * inner * cost * cyclesPerPoint, cost * setupCyclesPerPoint};
  }

private:
  void emitItem(SymInt row, SymInt column) {
    const Planes &buffers = fft->getBuffers();
    SymInt batch = where(takesColumns || takesRows, width, 1);
    SymInt rows = emitter.let(where(takesRows, min(outer - row, width), 1), width);
    Lanes columns{width, floorMod(inner, width) == 0
                             ? width
                             : emitter.let(min(inner - column, width), width)};
    auto getRow = [&](SymInt number) {
      return Point().with(variables[0], row + number).with(variables[2], column);
    };
    // Visits the item's points or frequencies in vectors. Rows are staged at `staging`, one after
    // the other, and all else lies at `start`.
    auto forEachPlace = [&](SymInt variable, SymInt count, SymInt start, SymInt staging,
                            llvm::function_ref<void(Point, SymInt)> visit) {
      auto visitColumns = [&] {
        emitter.loop(count, [&](SymInt index) {
          visit(getRow(0).with(variable, index).along(variables[2], column, columns),
                start + index * width);
        });
      };
      emitter.when(takesColumns, visitColumns, [&] {
        emitter.loop(rows, [&](SymInt number) {
          SymInt rowStart = emitter.let(where(takesRows, staging, start) + number * roundUp(count));
          emitter.vectorLoop(count, count == 1 ? 1 : width, [&](SymInt first, Lanes lanes) {
            visit(getRow(number).along(variable, first, lanes), rowStart + first);
          });
        });
      });
    };

    SymInt staging = fft->getOtherBuffer(0);
    forEachPlace(
        emitter.kernel.getInnerVariables()[0], sizes.points, 0, staging,
        [&](Point point, SymInt at) { buffers.store(readPoint(point), at, {point.lanes.width}); });
    emitter.when(takesRows, [&] { transpose(staging, width, roundUp(sizes.points), 0); });
    emitter.when(
        needsChirp, [&] { bluestein->transform(); },
        [&] {
          buffers.clear(sizes.points * batch, sizes.length * batch);
          fft->transform();
        });

    SymInt result = fft->getResultStart();
    staging = fft->getOtherBuffer(result);
    if (!isComplex(operandType))
      makeEndsReal(result, batch);
    emitter.when(takesRows, [&] { transpose(result, roundUp(sizes.frequencies), width, staging); });
    forEachPlace(variables[1], sizes.frequencies, result, staging, [&](Point point, SymInt at) {
      writeFrequency(buffers.load(at, {point.lanes.width}), point);
    });
  }

  SymInt roundUp(SymInt count) const { return ceilDiv(count, width) * width; }

  Phasor readPoint(Point &point) {
    Term value{&emitter, emitter.run(emitter.getBody(PointBody), point)};
    if (!isComplex(operandType))
      return {value, value.like(0)};
    auto getPart = [&](MapKind part) {
      return Term{&emitter, emitMap(emitter, part, operandType, {value.value})};
    };
    return {getPart(MapKind::Real), getPart(MapKind::Imag)};
  }

  void writeFrequency(const Phasor &phasor, Point &point) {
    mlir::Block &body = emitter.getBody(FrequencyBody);
    ProductOp product = *body.getOps<ProductOp>().begin();
    Value value = phasor.real.value;
    if (isComplex(product.getType().getDType()))
      value = emitMap(emitter, MapKind::Complex, dtype, {value, phasor.imag.value});
    point.values[product] = value;
    emitter.run(body, point);
  }

  /// For real points, the frequency 0 and that of half the length are real. Rounding must not give
  /// them an imaginary part, whose sign would decide their angle.
  void makeEndsReal(SymInt start, SymInt batch) {
    const Planes &buffers = fft->getBuffers();
    SymInt middle = floorDiv(sizes.length, 2) * eq(floorMod(sizes.length, 2), 0).asInt();
    for (SymInt frequency : {SymInt(0), middle})
      emitter.loop(batch, [&](SymInt lane) {
        emitter.store(
            emitter.constant(emitter.getElementType(dtype), 0), buffers.getPointer(), dtype,
            buffers.getDistance() + start + min(frequency, sizes.frequencies) * batch + lane);
      });
  }

  /// Transposes both planes of a matrix whose sizes are whole vectors.
  void transpose(SymInt from, SymInt rows, SymInt columns, SymInt to) {
    const Planes &buffers = fft->getBuffers();
    SymInt row = SymInt::symbol("row"), column = SymInt::symbol("column");
    emitter.loop(2, [&](SymInt part) {
      Value plane = emitter.getAddress(buffers.getPointer(), dtype, part * buffers.getDistance());
      auto read = [&](Point &at) {
        return emitter.load(plane, dtype, emitter.place(from + row * columns + column, at),
                            {width});
      };
      emitMatrixCopy(emitter, read, /*transposes=*/true, Point(), {column, 0, columns, width},
                     {row, 0, rows, width}, {emitter.getAddress(plane, dtype, to), dtype, rows},
                     width);
    });
  }

  KernelEmitter &emitter;
  DType operandType, dtype;
  int64_t width;
  Shape variables;
  SymInt outer, inner;
  Bluestein::Sizes sizes;
  SymBool takesColumns, takesRows, needsChirp;
  std::optional<Stockham> fft;
  std::optional<Bluestein> bluestein;
};
} // namespace

Workload codegen::emitFourierKernel(KernelEmitter &emitter) {
  return FourierKernel(emitter).emit();
}
