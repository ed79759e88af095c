/// Elementwise functions of one tensor.
#include "../Complex.h"

#include "rushlight/Ops/Define.h"

#include <cmath>
#include <numbers>

using namespace rushlight;
using namespace rushlight::ops;

template <MapKind Kind>
static Tensor floatFunction(const Tensor &self) {
  return applyFloat(Kind, {self});
}

template <MapKind Kind>
static Tensor roundToWhole(const Tensor &self) {
  return isInteger(self.getDType()) ? self : apply(Kind, {self});
}

/// Runs `Function` in the compute type, so that its result is rounded once.
template <Tensor (*Function)(const Tensor &)>
static Tensor roundedOnce(const Tensor &self) {
  DType dtype = getFloatType(self.getDType());
  return Function(widenAs(self, dtype)).to(dtype);
}

static Tensor exp2(const Tensor &x) { return pow(2, x); }
static Tensor log10(const Tensor &x) { return scaleParts(log(x), Operand(std::numbers::log10e)); }

static Tensor sign(const Tensor &self) {
  DType dtype = self.getDType();
  return dtype == DType::Bool ? self : (self > 0).to(dtype) - (self < 0).to(dtype);
}

static Tensor isInf(const Tensor &self) {
  if (isIntegerOrBool(self.getDType()))
    return full(self.getSizes(), 0, DType::Bool);
  auto [real, imag] = getParts(self);
  Tensor result = equal(abs(real), infinity);
  return isComplex(self.getDType()) ? result | equal(abs(imag), infinity) : result;
}

static Tensor nanToNum(const Tensor &self, std::optional<double> nan, std::optional<double> posinf,
                       std::optional<double> neginf) {
  DType dtype = self.getDType();
  if (isIntegerOrBool(dtype))
    return self;
  if (auto [real, imag] = getParts(self); isComplex(dtype))
    return makeComplex(nanToNum(real, nan, posinf, neginf), nanToNum(imag, nan, posinf, neginf));
  requireFloat(self);
  double largest = decodeFloat(encodeFloat(infinity, dtype) - 1, dtype);
  Tensor finite = where(equal(self, infinity), posinf.value_or(largest),
                        where(equal(self, -infinity), neginf.value_or(-largest), self));
  return where(isNaN(self), nan.value_or(0), finite);
}

static Tensor roundToDecimals(const Tensor &self, int64_t decimals) {
  Tensor x = widenFloat(self),
         unit = Tensor::fromFloat(std::pow(10, std::abs(double(decimals))), self.getDType());
  return (decimals < 0 ? apply(MapKind::RoundEven, {x / unit}) * unit
                       : apply(MapKind::RoundEven, {x * unit}) / unit)
      .to(self.getDType());
}

static Tensor complexSign(const Tensor &self) {
  return isComplex(self.getDType()) ? getPhase(self, 0) : sign(self);
}

static Tensor angle(const Tensor &self) {
  if (auto [real, imag] = getParts(self); isComplex(self.getDType()))
    return apply(MapKind::Atan2, {imag, real});
  Tensor x = self.to(getFloatType(self.getDType()));
  // The reciprocal shows the sign of a zero.
  Tensor isNegative = (x < 0) | (1 / x < 0);
  return where(isNaN(x), x,
               where(isNegative, Tensor::fromFloat(std::numbers::pi, x.getDType()), 0));
}

template <>
void ops::registerFamily<"Unary">(OpRegistry &ops) {
  ops.addPointwise("aten::abs(Tensor self) -> Tensor",
                   [](const Tensor &self) { return abs(self); });
  ops.addPointwise("aten::neg(Tensor self) -> Tensor", [](const Tensor &self) { return -self; });
  ops.addPointwise("aten::sign(Tensor self) -> Tensor", sign);
  ops.addPointwise("aten::square(Tensor self) -> Tensor",
                   [](const Tensor &self) { return pow(self, 2); });
  ops.addPointwise("aten::reciprocal(Tensor self) -> Tensor",
                   [](const Tensor &self) { return 1 / self; });
  ops.addPointwise("aten::conj_physical(Tensor self) -> Tensor", conjugate);

  ops.addPointwise("aten::floor(Tensor self) -> Tensor", roundToWhole<MapKind::Floor>);
  ops.addPointwise("aten::ceil(Tensor self) -> Tensor", roundToWhole<MapKind::Ceil>);
  ops.addPointwise("aten::trunc(Tensor self) -> Tensor", roundToWhole<MapKind::Trunc>);
  ops.addPointwise("aten::round(Tensor self) -> Tensor", roundToWhole<MapKind::RoundEven>);
  ops.addPointwise("aten::frac(Tensor self) -> Tensor",
                   [](const Tensor &self) { return self - apply(MapKind::Trunc, {self}); });

  ops.addPointwise("aten::sqrt(Tensor self) -> Tensor", floatFunction<MapKind::Sqrt>);
  ops.addPointwise("aten::rsqrt(Tensor self) -> Tensor", rsqrt);
  ops.addPointwise("aten::exp(Tensor self) -> Tensor", floatFunction<MapKind::Exp>);
  ops.addPointwise("aten::exp2(Tensor self) -> Tensor", roundedOnce<exp2>);
  ops.addPointwise("aten::expm1(Tensor self) -> Tensor", floatFunction<MapKind::Expm1>);
  ops.addPointwise("aten::log(Tensor self) -> Tensor", floatFunction<MapKind::Log>);
  ops.addPointwise("aten::log1p(Tensor self) -> Tensor", floatFunction<MapKind::Log1p>);
  ops.addPointwise("aten::log2(Tensor self) -> Tensor", floatFunction<MapKind::Log2>);
  ops.addPointwise("aten::log10(Tensor self) -> Tensor", roundedOnce<log10>);
  ops.addPointwise("aten::sin(Tensor self) -> Tensor", floatFunction<MapKind::Sin>);
  ops.addPointwise("aten::cos(Tensor self) -> Tensor", floatFunction<MapKind::Cos>);
  ops.addPointwise("aten::tan(Tensor self) -> Tensor", floatFunction<MapKind::Tan>);
  ops.addPointwise("aten::asin(Tensor self) -> Tensor", floatFunction<MapKind::Asin>);
  ops.addPointwise("aten::acos(Tensor self) -> Tensor", floatFunction<MapKind::Acos>);
  ops.addPointwise("aten::atan(Tensor self) -> Tensor", floatFunction<MapKind::Atan>);
  ops.addPointwise("aten::sinh(Tensor self) -> Tensor", floatFunction<MapKind::Sinh>);
  ops.addPointwise("aten::cosh(Tensor self) -> Tensor", floatFunction<MapKind::Cosh>);
  ops.addPointwise("aten::tanh(Tensor self) -> Tensor", floatFunction<MapKind::Tanh>);
  ops.addPointwise("aten::erf(Tensor self) -> Tensor", floatFunction<MapKind::Erf>);

  ops.addPointwise("aten::isnan(Tensor self) -> Tensor", isNaN);
  ops.addPointwise("aten::isinf(Tensor self) -> Tensor", isInf);
  ops.addPointwise("aten::isfinite(Tensor self) -> Tensor",
                   [](const Tensor &self) { return ~(isNaN(self) | isInf(self)); });
  ops.addPointwise("aten::isneginf(Tensor self) -> Tensor",
                   [](const Tensor &self) { return equal(self, -infinity); });
  ops.addPointwise("aten::isposinf(Tensor self) -> Tensor",
                   [](const Tensor &self) { return equal(self, infinity); });
  ops.addPointwise("aten::nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? "
                   "neginf=None) -> Tensor",
                   nanToNum);
  ops.addPointwise("aten::round.decimals(Tensor self, *, int decimals) -> Tensor", roundToDecimals);
  ops.addPointwise("aten::sgn(Tensor self) -> Tensor", complexSign);
  ops.addPointwise("aten::angle(Tensor self) -> Tensor", angle);
  ops.addPointwise("aten::deg2rad(Tensor self) -> Tensor",
                   [](const Tensor &self) { return self * (std::numbers::pi / 180); });
  ops.addPointwise("aten::rad2deg(Tensor self) -> Tensor",
                   [](const Tensor &self) { return self * (180 / std::numbers::pi); });
}
