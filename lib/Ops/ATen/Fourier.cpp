/// Discrete Fourier transforms, one axis at a time.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

/// The first `count` frequencies of one axis, which is cut to `length` or filled up with zeros. If
/// `dtype` is real, the result holds their real parts.
static Tensor transform(const Tensor &input, int64_t axis, SymInt length, bool isForward,
                        SymInt count, DType dtype) {
  require(length > 0, "{} has no points to transform", input);
  Shape sizes = withSize(input.getSizes(), axis, count);
  requireValidSizes(withSize(sizes, axis, length));
  SymInt points = min(length, input.getSize(axis));
  Tensor x = reshape(slice(input, axis, 0, points),
                     {product(getSizeRange(input, 0, axis)), points,
                      product(getSizeRange(input, axis + 1, input.getRank()))});
  return reshape(Tensor::fromNode(getGraph().fourier(x.read(), length, !isForward, count, dtype)),
                 sizes);
}

static DType getSpectrumType(const Tensor &x) {
  return getComplexType(getComponentType(x.getDType()));
}

static Tensor transformAll(Tensor x, const Axes &axes, bool isForward) {
  for (int64_t axis : axes)
    x = transform(x, axis, x.getSize(axis), isForward, x.getSize(axis), getSpectrumType(x));
  return x;
}

/// Divides by a power of the square root of `count`. It is done to the operand of a transform,
/// which computes it as it reads.
static Tensor normalize(const Tensor &x, int64_t power, SymInt count) {
  require(power >= 0 && power <= 2, "there is no normalization with code {}", power);
  if (power == 0)
    return x;
  Tensor number = Tensor::fromInteger(count, getComponentType(x.getDType()));
  Tensor factor = power == 1 ? rsqrt(number) : 1 / number;
  auto [real, imag] = getParts(x);
  return isComplex(x.getDType()) ? makeComplex(real * factor, imag * factor) : x * factor;
}

static Tensor toFloat(const Tensor &self) {
  require(!isHalf(getComponentType(self.getDType())),
          "half precision cannot be transformed, got {}", self);
  return self.to(getFloatType(self.getDType()));
}

static void requireComplex(const Tensor &self) {
  require(self.getDType() >= DType::C64, "expected a tensor of dtype c64 or c128, got {}", self);
}

/// The axes of `dims` but that of the last, which is the one that a real transform halves.
static Axes getWholeAxes(const Tensor &self, const Axes &dims) {
  require(!dims.empty(), "expected at least one dimension");
  Axes axes = self.getAxes(dims);
  std::erase(axes, self.getAxis(dims.back()));
  return axes;
}

static Tensor complexToComplex(const Tensor &self, const Axes &dims, int64_t normalization,
                               bool isForward) {
  requireComplex(self);
  Axes axes = self.getAxes(dims);
  return transformAll(normalize(self, normalization, countElements(self, axes)), axes, isForward);
}

static Tensor realToComplex(const Tensor &self, const Axes &dims, int64_t normalization,
                            bool isOneSided) {
  requireReal(self);
  Axes axes = getWholeAxes(self, dims);
  SymInt length = self.getSize(dims.back());
  Tensor x = normalize(toFloat(self), normalization, countElements(self, axes) * length);
  x = transform(x, x.getAxis(dims.back()), length, true,
                isOneSided ? floorDiv(length, 2) + 1 : length, getSpectrumType(x));
  return transformAll(x, axes, true);
}

static void requirePoints(SymInt length) {
  require(length > 0, "expected a positive number of points, got {}", length);
}

static Tensor complexToReal(const Tensor &self, const Axes &dims, int64_t normalization,
                            SymInt length) {
  requireComplex(self);
  requirePoints(length);
  Axes axes = getWholeAxes(self, dims);
  int64_t axis = self.getAxis(dims.back());
  Tensor half = slice(self, axis, 0, min(floorDiv(length, 2) + 1, self.getSize(axis)));
  half =
      normalize(transformAll(half, axes, false), normalization, countElements(self, axes) * length);
  // A term and its missing conjugate add up to twice its real part. The ends are their own
  // conjugates.
  Tensor index = getIndexAlong(half.getSizes(), axis);
  Tensor isEnd = equal(index, 0) | equal(index * 2, length);
  auto [real, imag] = getParts(half);
  Tensor doubled = makeComplex(where(isEnd, real, real + real), where(isEnd, 0, imag + imag));
  return transform(doubled, axis, length, false, length, real.getDType());
}

static int64_t getNormalization(const std::optional<std::string> &norm, bool isForward) {
  std::string name = norm.value_or("backward");
  require(name == "forward" || name == "backward" || name == "ortho",
          "expected the norm forward, backward or ortho, got '{}'", name);
  return name == "ortho" ? 1 : isForward == (name == "forward") ? 2 : 0;
}

template <bool IsForward, bool IsOneSided = false>
static Tensor fft(const Tensor &self, std::optional<SymInt> given, int64_t dim,
                  const std::optional<std::string> &norm) {
  if (IsOneSided)
    requireReal(self);
  SymInt length = given.value_or(self.getSize(dim));
  requirePoints(length);
  Tensor x = normalize(toFloat(self), getNormalization(norm, IsForward), length);
  return transform(x, x.getAxis(dim), length, IsForward,
                   IsOneSided ? floorDiv(length, 2) + 1 : length, getSpectrumType(x));
}

static Tensor inverseRealFft(const Tensor &self, std::optional<SymInt> length, int64_t dim,
                             const std::optional<std::string> &norm) {
  Tensor x = toFloat(self);
  return complexToReal(x.to(getSpectrumType(x)), {dim}, getNormalization(norm, false),
                       length.value_or(2 * (self.getSize(dim) - 1)));
}

template <>
void ops::registerFamily<"Fourier">(OpRegistry &ops) {
  ops.add("aten::_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward) -> Tensor",
          complexToComplex);
  ops.add("aten::_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
          realToComplex);
  ops.add(
      "aten::_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size) -> Tensor",
      complexToReal);
  ops.add("aten::fft_fft(Tensor self, SymInt? n=None, int dim=-1, str? norm=None) -> Tensor",
          fft<true>);
  ops.add("aten::fft_ifft(Tensor self, SymInt? n=None, int dim=-1, str? norm=None) -> Tensor",
          fft<false>);
  ops.add("aten::fft_rfft(Tensor self, SymInt? n=None, int dim=-1, str? norm=None) -> Tensor",
          fft<true, /*IsOneSided=*/true>);
  ops.add("aten::fft_irfft(Tensor self, SymInt? n=None, int dim=-1, str? norm=None) -> Tensor",
          inverseRealFft);
}
