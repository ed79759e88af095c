/// Fourier transforms, windows and mel filters. A signal's last axis holds its real part, or its
/// real and imaginary parts.
#include "../Elementary.h"
#include "Layers.h"

#include <numbers>

namespace rushlight::ops::onnx {

/// Real or complex numbers of at least single precision.
static Tensor joinParts(const Tensor &signal) {
  Tensor x = widenFloat(signal);
  SymInt parts = x.getSize(-1);
  require(parts == 1 || parts == 2, "the last axis must have the size 1 or 2, got {}", signal);
  return parts == 1 ? select(x, -1, 0) : makeComplex(select(x, -1, 0), select(x, -1, 1));
}

static Tensor splitParts(const Tensor &x) {
  return isComplex(x.getDType()) ? aten("view_as_real", x) : unsqueeze(x, -1);
}

static Tensor transform(const Tensor &input, std::optional<SymInt> length, int64_t dim,
                        bool isInverse, bool isOneSided) {
  int64_t axis = input.getAxis(dim);
  require(axis + 1 < input.getRank(), "the last axis holds the parts of numbers, not a signal");
  std::string name = format("fft_{}{}fft", isInverse ? "i" : "", isOneSided ? "r" : "");
  // An inverse is scaled last, as in NumPy, so that the transform itself sees the exact input.
  Tensor result =
      splitParts(aten(name, joinParts(input), length, axis, isInverse ? "forward" : "backward"));
  return (isInverse ? result / result.getSize(axis) : result).to(input.getDType());
}

static Tensor transformFrames(const Tensor &signal, SymInt step, const OptionalTensor &window,
                              std::optional<SymInt> givenLength, bool isOneSided) {
  // ONNX Runtime takes a real signal without its last axis, and PyTorch's exporter writes one so.
  Tensor x = signal.getRank() == 2 ? widenFloat(signal) : joinParts(signal);
  requireRank(x, 2, "the signal without its last axis");
  SymInt length = givenLength.value_or(window ? window->getSize(0) : x.getSize(1));
  Tensor frames = unfold(x, 1, length, step);
  if (window)
    frames = frames * widenFloat(matchSizes(*window, {length}, "the window"));
  return splitParts(aten(isOneSided ? "fft_rfft" : "fft_fft", frames)).to(signal.getDType());
}

/// A sum of cosines, in which term `k` has `k` periods and the signs alternate.
static Tensor makeWindow(SymInt size, DType dtype, bool isPeriodic,
                         const std::vector<double> &coefficients) {
  requireValidSizes({size});
  Tensor angles = iota(size).to(DType::F64) * (2 * std::numbers::pi) / (size - !isPeriodic);
  Tensor total = full({size}, coefficients[0], DType::F64);
  for (int64_t term = 1; term < std::ssize(coefficients); ++term)
    total = total + (term % 2 ? -coefficients[term] : coefficients[term]) * cos(angles * term);
  return total.to(dtype);
}

/// Triangles whose corners are whole bins, evenly spaced on the mel scale.
static Tensor makeMelFilters(SymInt filters, SymInt length, const Tensor &rate,
                             const Tensor &lowest, const Tensor &highest, DType dtype) {
  requireValidSizes({length, filters});
  auto toPitch = [](const Tensor &hertz) {
    return log1p(getScalar(hertz, "each edge").to(DType::F64) / 700);
  };
  Tensor step = (toPitch(highest) - toPitch(lowest)) / (filters + 2);
  Tensor hertz = 700 * expm1(iota(filters + 2) * step + toPitch(lowest));
  // The lowest edge is often a bin's own frequency, which rounding must not move to the bin below.
  Tensor corners = floor(hertz * (length + 1) / getScalar(rate, "sample_rate") + 1e-9);
  Tensor left = slice(corners, 0, 0, filters), top = slice(corners, 0, 1, filters),
         right = slice(corners, 0, 2, filters);
  Tensor bins = unsqueeze(iota(floorDiv(length, 2) + 1), 1).to(DType::F64);
  Tensor slopes = where(bins < top, (bins - left) / (top - left), (right - bins) / (right - top));
  return where(equal(bins, top), 1, maximum(slopes, 0)).to(dtype);
}

template <>
void registerFamily<"Signal">(Registry &ops) {
  ops.add(17,
          "DFT(Tensor input, SymInt? dft_length, *, int axis=1, bool inverse=0, bool onesided=0)",
          transform);
  ops.add(20,
          "DFT(Tensor input, SymInt? dft_length, Axis axis=-2, *, bool inverse=0, bool onesided=0)",
          transform);
  ops.add(17,
          "STFT(Tensor signal, SymInt frame_step, Tensor? window, SymInt? frame_length, *, bool "
          "onesided=1)",
          transformFrames);
  ops.add(17, "HannWindow(SymInt size, *, ScalarType output_datatype=1, bool periodic=1)",
          [](SymInt size, DType dtype, bool isPeriodic) {
            return makeWindow(size, dtype, isPeriodic, {0.5, 0.5});
          });
  ops.add(17, "BlackmanWindow(SymInt size, *, ScalarType output_datatype=1, bool periodic=1)",
          [](SymInt size, DType dtype, bool isPeriodic) {
            return makeWindow(size, dtype, isPeriodic, {0.42, 0.5, 0.08});
          });
  ops.add(17, "HammingWindow(SymInt size, *, ScalarType output_datatype=1, bool periodic=1)",
          [](SymInt size, DType dtype, bool isPeriodic) {
            return makeWindow(size, dtype, isPeriodic, {25.0 / 46, 21.0 / 46});
          });
  ops.add(29,
          "HammingWindow(SymInt size, *, ScalarType output_datatype=1, bool periodic=1, float "
          "alpha=0.54, float beta=0.46)",
          [](SymInt size, DType dtype, bool isPeriodic, double alpha, double beta) {
            return makeWindow(size, dtype, isPeriodic, {alpha, beta});
          });
  ops.add(17,
          "MelWeightMatrix(SymInt num_mel_bins, SymInt dft_length, Tensor sample_rate, Tensor "
          "lower_edge_hertz, Tensor upper_edge_hertz, *, ScalarType output_datatype=1)",
          makeMelFilters);
}

} // namespace rushlight::ops::onnx
