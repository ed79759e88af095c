#pragma once

#include "Stockham.h"

namespace rushlight::codegen {

/// Bluestein's method, for lengths that have a large prime factor. As 2 j k = j² + k² - (k - j)²,
/// a transform is a convolution with a chirp, between two products with it. Two FFTs of any length
/// that is great enough compute the convolution.
class Bluestein {
public:
  /// The lengths of one transform, its operand and its result.
  struct Sizes {
    SymInt length, points, frequencies;
  };

  /// The length of those FFTs, and a bound on it in terms of the launch's integers.
  static SymInt choosePaddedLength(CodeBuilder &builder, const Sizes &sizes);
  static SymInt boundPaddedLength(const Sizes &sizes);

  /// `fft` has that length, and a batch of 1.
  Bluestein(KernelEmitter &emitter, Stockham &fft, DType dtype, const Sizes &sizes, SymInt padded);

  /// Fills the tables that `transform` reads. It needs the twiddles of the FFT.
  void computeChirps();
  /// Transforms the points in the FFT's first buffer. The result lies where the FFT leaves its own.
  void transform();

private:
  void forEachVector(SymInt count, llvm::function_ref<void(SymInt)> body);

  KernelEmitter &emitter;
  Stockham &fft;
  DType dtype;
  Lanes lanes;
  Sizes sizes;
  SymInt padded;
  /// The chirp, and the transform of the one that the points are convolved with.
  Planes chirp, spectrum;
};

} // namespace rushlight::codegen
