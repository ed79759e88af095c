/// Discrete Fourier transforms, as products with tables of roots of unity.
#include "rushlight/Ops/Define.h"

#include <numbers>

using namespace rushlight;
using namespace rushlight::ops;

/// `exp(sign * 2 pi i * j * k / period)` for each row `j` and column `k`.
static Tensor getRoots(SymInt rows, SymInt columns, SymInt period, int sign, DType dtype) {
  Shape sizes{rows, columns};
  requireValidSizes(sizes);
  Tensor turns =
      apply(MapKind::Rem, {getIndexAlong(sizes, 0) * getIndexAlong(sizes, 1), Operand(period)});
  Tensor angle = turns.to(DType::F64) * (sign * 2 * std::numbers::pi) / period;
  DType real = getComponentType(dtype);
  return makeComplex(apply(MapKind::Cos, {angle}).to(real), apply(MapKind::Sin, {angle}).to(real));
}

/// The factor of a long axis to transform first, or 1 to take the axis whole.
static int64_t chooseFactor(SymInt length) {
  constexpr int64_t longest = 64;
  int64_t known = length.getConstant().value_or(1);
  for (int64_t factor = std::min(longest, known / 8); known > longest && factor > 1; --factor)
    if (known % factor == 0)
      return factor;
  return 1;
}

/// Transforms one axis of a complex tensor, by the steps of Cooley and Tukey if it is long.
static Tensor transform(const Tensor &input, int64_t axis, int sign) {
  Tensor x = moveAxis(input, axis, -1);
  SymInt length = x.getSize(-1), count = product(getSizeRange(x, 0, x.getRank() - 1));
  require(length > 0, "{} has no points to transform", input);
  DType dtype = x.getDType();
  Tensor result;
  if (int64_t factor = chooseFactor(length); factor > 1) {
    SymInt rest = floorDiv(length, factor);
    Tensor partial = transform(reshape(x, {count, factor, rest}), 1, sign) *
                     getRoots(factor, rest, length, sign, dtype);
    result = transpose(transform(partial, 2, sign), 1, 2);
  } else {
    result = multiplyMatrices(reshape(x, {count, length}),
                              getRoots(length, length, length, sign, dtype));
  }
  return moveAxis(reshape(result, x.getSizes()), -1, axis);
}

/// `normalization` is the power of the square root of the length to divide by.
static Tensor complexToComplex(const Tensor &self, const Axes &dims, int64_t normalization,
                               bool isForward) {
  require(self.getDType() >= DType::C64, "expected a tensor of dtype c64 or c128, got {}", self);
  require(normalization >= 0 && normalization <= 2, "there is no normalization with code {}",
          normalization);
  Axes axes = self.getAxes(dims);
  Tensor x = self;
  for (int64_t axis : axes)
    x = transform(x, axis, isForward ? -1 : 1);
  if (normalization == 0)
    return x;
  Tensor count = Tensor::fromInteger(countElements(x, axes), getComponentType(x.getDType()));
  return x * (normalization == 1 ? rsqrt(count) : 1 / count);
}

static Tensor toComplex(const Tensor &self) {
  require(!isHalf(self.getDType()), "half precision cannot be transformed, got {}", self);
  return self.to(getComplexType(getComponentType(getFloatType(self.getDType()))));
}

static Tensor realToComplex(const Tensor &self, const Axes &dims, int64_t normalization,
                            bool isOneSided) {
  requireReal(self);
  require(!dims.empty(), "expected at least one dimension");
  Tensor result = complexToComplex(toComplex(self), dims, normalization, true);
  return isOneSided ? slice(result, dims.back(), 0, floorDiv(self.getSize(dims.back()), 2) + 1)
                    : result;
}

/// Cuts an axis to `length`, or fills it up with zeros.
static Tensor fitLength(const Tensor &self, int64_t dim, SymInt length) {
  require(length > 0, "expected a positive number of points, got {}", length);
  SymInt kept = min(length, self.getSize(dim));
  Shape none(self.getRank(), 0);
  return pad(slice(self, dim, 0, kept), none, withSize(none, self.getAxis(dim), length - kept), 0);
}

static Tensor complexToReal(const Tensor &self, const Axes &dims, int64_t normalization,
                            SymInt length) {
  require(!dims.empty(), "expected at least one dimension");
  int64_t axis = self.getAxis(dims.back());
  Tensor half = fitLength(self, axis, floorDiv(length, 2) + 1);
  // A term and its missing conjugate add up to twice its real part.
  Tensor index = getIndexAlong(half.getSizes(), axis);
  Tensor doubled = half * where(equal(index, 0) | equal(index * 2, length), 1, 2);
  return getParts(complexToComplex(fitLength(doubled, axis, length), dims, normalization, false))
      .real;
}

static int64_t getNormalization(const std::optional<std::string> &norm, bool isForward) {
  std::string name = norm.value_or("backward");
  require(name == "forward" || name == "backward" || name == "ortho",
          "expected the norm forward, backward or ortho, got '{}'", name);
  return name == "ortho" ? 1 : isForward == (name == "forward") ? 2 : 0;
}

template <bool IsForward>
static Tensor fft(const Tensor &self, std::optional<SymInt> length, int64_t dim,
                  const std::optional<std::string> &norm) {
  Tensor x = fitLength(toComplex(self), dim, length.value_or(self.getSize(dim)));
  return complexToComplex(x, {dim}, getNormalization(norm, IsForward), IsForward);
}

static Tensor realFft(const Tensor &self, std::optional<SymInt> length, int64_t dim,
                      const std::optional<std::string> &norm) {
  return realToComplex(fitLength(self, dim, length.value_or(self.getSize(dim))), {dim},
                       getNormalization(norm, true), true);
}

static Tensor inverseRealFft(const Tensor &self, std::optional<SymInt> length, int64_t dim,
                             const std::optional<std::string> &norm) {
  return complexToReal(toComplex(self), {dim}, getNormalization(norm, false),
                       length.value_or(2 * (self.getSize(dim) - 1)));
}

void ops::registerFourierOps(OpRegistry &ops) {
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
          realFft);
  ops.add("aten::fft_irfft(Tensor self, SymInt? n=None, int dim=-1, str? norm=None) -> Tensor",
          inverseRealFft);
}
