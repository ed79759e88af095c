#pragma once

#include "Butterfly.h"
#include "Cpu/KernelEmitter.h"

namespace rushlight::codegen {

/// Complex numbers in scratch memory, with their real parts in one plane and their imaginary parts
/// in another. Whole vectors may be read and written some way past the end.
class Planes {
public:
  Planes(KernelEmitter &emitter, DType dtype, SymInt count);

  Phasor load(SymInt first, const Lanes &lanes) const;
  void store(const Phasor &phasor, SymInt first, const Lanes &lanes) const;
  /// Writes zeros to [first, end), and perhaps to some places after it.
  void clear(SymInt first, SymInt end) const;

  /// Where the imaginary plane starts, counted from the real one.
  SymInt getDistance() const { return distance; }
  mlir::Value getPointer() const { return pointer; }

private:
  KernelEmitter &emitter;
  DType dtype;
  SymInt distance;
  mlir::Value pointer;
};

/// An integer, or a vector of them, as a vector of f64.
Term toDoubles(CodeBuilder &builder, SymInt whole, const Lanes &lanes);

/// Stockham's FFT, for lengths that have only small prime factors. Each pass takes one factor, its
/// radix, off the length. It reads one buffer and writes the other, in the order that the next pass
/// needs, so the last leaves the frequencies in theirs.
///
/// The points of `batch` transforms are interleaved. So are those of the shorter transforms that a
/// pass makes, and vectors run across all these.
class Stockham {
public:
  /// Whether it can take a length. The code for a known one may have greater radices.
  static SymBool accepts(SymInt length);

  /// `maxLength` and `maxBatch` bound the others, in terms of the launch's integers.
  Stockham(KernelEmitter &emitter, DType dtype, SymInt length, SymInt batch, SymInt maxLength,
           SymInt maxBatch);

  /// Fills the table that `transform` reads.
  void computeTwiddles();
  /// Transforms the first buffer. All calls share their code.
  void transform();
  SymInt getResultStart() const { return resultStart; }

  const Planes &getBuffers() const { return buffers; }
  /// Where the buffer starts that does not start at `start`.
  SymInt getOtherBuffer(SymInt start) const { return bufferSize - start; }

private:
  struct Pass {
    /// That of the transforms which remain, and how many of them are interleaved.
    SymInt length, stride;
    /// Where its input starts.
    SymInt from;
  };

  /// Returns the state after the last pass.
  Pass forEachPass(llvm::function_ref<void(const Pass &, int64_t radix)> visit);
  SymInt locateTwiddle(SymInt passLength, SymInt points, SymInt frequency, SymInt point) const;
  Phasors emitStep(const Pass &pass, int64_t radix, SymInt point, SymInt offset, const Lanes &lanes,
                   const Lanes &twiddleLanes);
  void emitPass(const Pass &pass, int64_t radix);
  void emitFirstPassOfOne(const Pass &pass, int64_t radix);

  KernelEmitter &emitter;
  DType dtype;
  int64_t width;
  SymInt length, batch, bufferSize;
  Planes buffers, twiddles;
  SymInt resultStart;
  mlir::Operation *call = nullptr;
};

} // namespace rushlight::codegen
