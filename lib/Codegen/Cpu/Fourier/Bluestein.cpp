#include "Bluestein.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <bit>

using namespace rushlight;
using namespace rushlight::codegen;

/// The padded length is the least multiple of a power of two, by a factor of at most 8, that is
/// enough. So it is at most a quarter more.
static constexpr int factorBits = 3;

/// How many distances there are between a point and a frequency.
static SymInt countDistances(const Bluestein::Sizes &sizes) {
  return max(sizes.points + sizes.frequencies - 1, max(sizes.frequencies, 1 << factorBits));
}

SymInt Bluestein::choosePaddedLength(CodeBuilder &builder, const Sizes &sizes) {
  SymInt needed = countDistances(sizes), unit;
  if (std::optional<int64_t> known = needed.getConstant()) {
    unit = int64_t(std::bit_ceil(uint64_t(*known))) >> factorBits;
  } else {
    mlir::Value zeros = builder.make<mlir::LLVM::CountLeadingZerosOp>(
        builder.getI64Type(), builder.evaluate(needed - 1), /*is_zero_poison=*/false);
    unit = builder.name(builder.make<mlir::arith::ShLIOp>(
        builder.evaluate(1), builder.evaluate(64 - factorBits - builder.name(zeros, 64))));
  }
  return builder.let(ceilDiv(needed, unit) * unit);
}

SymInt Bluestein::boundPaddedLength(const Sizes &sizes) {
  return ceilDiv(5 * countDistances(sizes), 4);
}

Bluestein::Bluestein(KernelEmitter &emitter, Stockham &fft, DType dtype, const Sizes &sizes,
                     SymInt padded)
    : emitter(emitter), fft(fft), dtype(dtype),
      lanes{emitter.target.vectorBytes / getByteSize(dtype)}, sizes(sizes), padded(padded),
      chirp(emitter, dtype, sizes.length), spectrum(emitter, dtype, boundPaddedLength(sizes)) {}

void Bluestein::forEachVector(SymInt count, llvm::function_ref<void(SymInt)> body) {
  emitter.loop(ceilDiv(count, lanes.width), [&](SymInt vector) { body(vector * lanes.width); });
}

void Bluestein::computeChirps() {
  Lanes doubles{emitter.target.vectorBytes / getByteSize(DType::F64)};
  auto toFloat = [&](SymInt whole) { return toDoubles(emitter, whole, doubles); };
  auto fill = [&](const Planes &table, SymInt count, llvm::function_ref<Term(Term)> getSteps) {
    emitter.loop(ceilDiv(count, doubles.width), [&](SymInt vector) {
      Term steps = getSteps(toFloat(vector * doubles.width) + toFloat(doubles.getLane()));
      table.store(getRootOfUnity(steps, toFloat(2 * sizes.length), dtype), vector * doubles.width,
                  doubles);
    });
  };
  // These squares are exact up to a length of 94 million, and beyond it precise enough for f32.
  fill(chirp, max(sizes.points, sizes.frequencies), [](Term index) { return index * index; });
  // The convolution is circular, so the negative distances come last.
  fill(fft.getBuffers(), padded, [&](Term index) {
    Term isAhead = index < toFloat(sizes.frequencies);
    Term distance = where(isAhead, index, toFloat(padded) - index);
    return -(distance * distance);
  });
  fft.transform();
  SymInt start = fft.getResultStart();
  Term scale = 1.0 / toDoubles(emitter, padded, lanes);
  scale = dtype == DType::F32 ? toSingle(scale) : scale;
  forEachVector(padded, [&](SymInt first) {
    Phasor value = fft.getBuffers().load(start + first, lanes);
    spectrum.store({value.real * scale, value.imag * scale}, first, lanes);
  });
}

void Bluestein::transform() {
  const Planes &buffers = fft.getBuffers();
  auto multiply = [&](const Phasor &value, const Planes &table, SymInt first) {
    return value * table.load(first, lanes);
  };
  forEachVector(sizes.points, [&](SymInt first) {
    buffers.store(multiply(buffers.load(first, lanes), chirp, first), first, lanes);
  });
  buffers.clear(sizes.points, padded);
  fft.transform();
  SymInt start = fft.getResultStart();
  forEachVector(padded, [&](SymInt first) {
    Phasor product = multiply(buffers.load(start + first, lanes), spectrum, first);
    buffers.store(product.swapParts(), first, lanes);
  });
  fft.transform();
  forEachVector(sizes.frequencies, [&](SymInt first) {
    Phasor convolved = buffers.load(start + first, lanes).swapParts();
    buffers.store(multiply(convolved, chirp, first), start + first, lanes);
  });
}
