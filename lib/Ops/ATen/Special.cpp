/// Elementwise functions whose plain formula would overflow, cancel or lose a sign.
#include "../Complex.h"
#include "../Elementary.h"

#include <numbers>
#include <utility>

using namespace rushlight;
using namespace rushlight::ops;

/// Runs `Function` on operands that are promoted to floats and widened, and rounds once.
template <auto Function, typename... Operands>
static Tensor onFloats(const Operands &...operands) {
  DType dtype = getFloatType(getPromotedType({operands...}));
  require(isFloat(dtype), "expected real numbers, got {}", dtype);
  return Function(widenAs(operands, dtype)...).to(dtype);
}

template <auto Function>
static constexpr auto unary = onFloats<Function, Operand>;
template <auto Function>
static constexpr auto ofTwoFloats = onFloats<Function, Operand, Operand>;

/// The same for a function that has a meaning for complex operands too.
template <auto Real, auto Complex, typename... Operands>
static Tensor onAnyNumbers(const Operands &...operands) {
  DType dtype = getPromotedType({operands...});
  return isComplex(dtype) ? Complex(widenAs(operands, dtype)...).to(dtype)
                          : onFloats<Real>(operands...);
}

/// Beyond this, `x * x + 1` rounds to `x * x`.
static constexpr double huge = 0x1p28;

static Tensor inverseCosh(const Tensor &x) {
  Tensor t = where(x < 1, notANumber, x - 1);
  return where(x > huge, log(x) + std::numbers::ln2, log1p(t + sqrt(t * (t + 2))));
}

static Tensor inverseTanh(const Tensor &x) {
  return copySign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x);
}

/// A Chebyshev fit of `erfc(x) * exp(x * x) / t` in `t = 2 / (2 + x)`, as far as f32 holds erfc.
/// Only in f64 is the square exact enough for the exponential.
static Tensor complementaryErfOfSingle(const Tensor &x) {
  Tensor a = abs(x).to(DType::F64), t = 2 / (2 + a), fit = 0.03284751938622066 * t;
  for (double coefficient :
       {-0.17433047360709228, 0.339699730648101, -0.22983984020588322, -0.0761474132067611,
        0.06782219719530694, 0.041960615531427915, 0.18897121197878347, 0.24462647454641517,
        0.2823034821464203, 0.2820864976521074})
    fit = (fit + coefficient) * t;
  Tensor tail = (exp(-a * a) * fit).to(DType::F32);
  return where(x < 0, 2 - tail, tail);
}

/// Where `1 - erf(x)` would cancel, Laplace's continued fraction converges.
static Tensor complementaryErf(const Tensor &x) {
  if (x.getDType() == DType::F32)
    return complementaryErfOfSingle(x);
  // Its numerator and denominator are kept apart, to spare the divisions. From 30 on it is 0.
  Tensor bounded = minimum(x, 30), above = bounded, below = full({}, 1, DType::F64);
  for (int term = 24; term > 0; --term)
    below = std::exchange(above, bounded * above + term / 2.0 * below);
  return where(x > 3, exp(-x * x) * (std::numbers::inv_sqrtpi * below / above),
               1 - apply(MapKind::Erf, {x}));
}

static Tensor sinc(const Tensor &x) {
  Tensor angle = x * std::numbers::pi;
  return where(equal(x, 0), 1, sin(angle) / angle);
}

static Tensor logit(const Tensor &self, std::optional<double> eps) {
  DType dtype = getFloatType(self.getDType());
  Tensor x = widenAs(self, dtype);
  if (eps >= 0)
    x = where(x < *eps, *eps, minimum(x, 1 - Tensor::fromFloat(*eps, x.getDType())));
  return log(x / (1 - x)).to(dtype);
}

static Tensor xLogY(const Tensor &x, const Tensor &y) {
  return where(equal(x, 0) & ~isNaN(y), 0, x * log(y));
}

static Tensor logAddExp2(const Tensor &x, const Tensor &y) {
  return maximum(x, y) + log1p(pow(2, where(equal(x, y), 0, -abs(x - y)))) * std::numbers::log2e;
}

static Tensor xLog1pY(const Tensor &x, const Tensor &y) {
  return where(equal(x, 0) & ~isNaN(y), 0, x * log1p(y));
}

template <>
void ops::registerFamily<"Special">(OpRegistry &ops) {
  ops.addPointwise("aten::asinh(Tensor self) -> Tensor",
                   onAnyNumbers<inverseSinh, complexInverseSinh, Operand>);
  ops.addPointwise("aten::acosh(Tensor self) -> Tensor",
                   onAnyNumbers<inverseCosh, complexInverseCosh, Operand>);
  ops.addPointwise("aten::atanh(Tensor self) -> Tensor",
                   onAnyNumbers<inverseTanh, complexInverseTanh, Operand>);
  ops.addPointwise("aten::erfc(Tensor self) -> Tensor", unary<complementaryErf>);
  ops.addPointwise("aten::sinc(Tensor self) -> Tensor", onAnyNumbers<sinc, sinc, Operand>);
  ops.addPointwise("aten::logit(Tensor self, float? eps=None) -> Tensor", logit);
  ops.addPointwise("aten::signbit(Tensor self) -> Tensor", signBit);
  ops.addPointwise("aten::copysign.Tensor(Tensor self, Tensor other) -> Tensor",
                   ofTwoFloats<copySign>);
  ops.addPointwise("aten::copysign.Scalar(Tensor self, Scalar other) -> Tensor",
                   ofTwoFloats<copySign>);
  ops.addPointwise("aten::hypot(Tensor self, Tensor other) -> Tensor", ofTwoFloats<hypotenuse>);
  ops.addPointwise("aten::xlogy.Tensor(Tensor self, Tensor other) -> Tensor", ofTwoFloats<xLogY>);
  ops.addPointwise("aten::xlogy.Scalar_Self(Scalar self, Tensor other) -> Tensor",
                   ofTwoFloats<xLogY>);
  ops.addPointwise("aten::xlogy.Scalar_Other(Tensor self, Scalar other) -> Tensor",
                   ofTwoFloats<xLogY>);
  ops.addPointwise("aten::logaddexp2(Tensor self, Tensor other) -> Tensor",
                   ofTwoFloats<logAddExp2>);
  ops.addPointwise("aten::logaddexp(Tensor self, Tensor other) -> Tensor",
                   onAnyNumbers<logAddExp, logAddExp, Operand, Operand>);
  ops.addPointwise("aten::special_xlog1py(Tensor self, Tensor other) -> Tensor",
                   ofTwoFloats<xLog1pY>);
  ops.addPointwise("aten::special_xlog1py.self_scalar(Scalar self, Tensor other) -> Tensor",
                   ofTwoFloats<xLog1pY>);
  ops.addPointwise("aten::special_xlog1py.other_scalar(Tensor self, Scalar other) -> Tensor",
                   ofTwoFloats<xLog1pY>);
}
