/// Elementwise arithmetic on several operands.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

/// `self + alpha * other`, or their difference, rounded once.
template <Tensor (*Combine)(const Operand &, const Operand &)>
static Tensor combineScaled(const Operand &self, const Operand &other, const Operand &alpha) {
  if (alpha.getKnownFloat() == 1)
    return Combine(self, other);
  DType dtype = getPromotedType({self, other});
  require(!isFloat(alpha.getDType()) || !isIntegerOrBool(dtype),
          "alpha must be an integer for operands of dtype {}", dtype);
  return Combine(widenAs(self, dtype), widenAs(other, dtype) * widenAs(alpha, dtype)).to(dtype);
}

static constexpr auto add = combineScaled<&ops::operator+ >;
static constexpr auto sub = combineScaled<&ops::operator- >;

static Tensor rsub(const Tensor &self, const Operand &other, const Operand &alpha) {
  return sub(other, self, alpha);
}

static Tensor mul(const Operand &self, const Operand &other) { return self * other; }
static Tensor divide(const Operand &self, const Operand &other) { return self / other; }

static Tensor checkDivisor(const Tensor &divisor) {
  if (!isInteger(divisor.getDType()))
    return divisor;
  return guard(divisor, ~equal(divisor, 0), makeMessage("an integer is divided by {}"));
}

/// Whether a truncating division with this remainder has rounded up.
static Tensor hasRoundedUp(const Tensor &remainder, const Tensor &divisor) {
  return ~equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0));
}

static Tensor truncDivide(const Operand &self, const Operand &other) {
  DType dtype = getPromotedType({self, other});
  if (isIntegerOrBool(dtype))
    return map(MapKind::Div, {self.to(dtype), checkDivisor(other.to(dtype))});
  if (other.getRank() > 0)
    return apply(MapKind::Trunc, {self / other});
  return map(MapKind::Trunc, {widenAs(self, dtype) / widenFactor(other, dtype)}).to(dtype);
}

static Tensor divideDown(const Operand &self, const Operand &other) {
  DType dtype = getPromotedType({self, other});
  Tensor a = widenAs(self, dtype), b = checkDivisor(widenFactor(other, dtype));
  if (isInteger(dtype) && a.getKnownInteger() && b.getKnownInteger())
    return Tensor::fromInteger(floorDiv(*a.getKnownInteger(), *b.getKnownInteger()), dtype);
  Tensor remainder = map(MapKind::Rem, {a, b});
  Tensor excess = hasRoundedUp(remainder, b).to(a.getDType());
  if (isInteger(dtype))
    return map(MapKind::Div, {a, b}) - excess;
  // Flooring `a / b` would make 1 // 0.1 ten. This quotient is whole but for its rounding.
  Tensor quotient = (a - remainder) / b - excess, whole = map(MapKind::Floor, {quotient});
  Tensor nearest = where(quotient - whole > 0.5, whole + 1, whole);
  return where(equal(b, 0), a / b, where(equal(quotient, 0), a / b * 0, nearest)).to(dtype);
}

static Tensor divideWithMode(const Operand &self, const Operand &other,
                             const std::optional<std::string> &mode) {
  if (!mode)
    return self / other;
  require(mode == "trunc" || mode == "floor", "expected the rounding mode trunc or floor, got '{}'",
          *mode);
  return mode == "trunc" ? truncDivide(self, other) : divideDown(self, other);
}

static Tensor truncatedRemainder(const Operand &self, const Operand &other) {
  DType dtype = getPromotedType({self, other});
  return apply(MapKind::Rem, {self.to(dtype), checkDivisor(other.to(dtype))});
}

static Tensor flooredRemainder(const Operand &self, const Operand &other) {
  DType dtype = getPromotedType({self, other});
  Tensor a = widenAs(self, dtype), b = checkDivisor(widenAs(other, dtype));
  Tensor truncated = map(MapKind::Rem, {a, b});
  return where(hasRoundedUp(truncated, b), truncated + b, truncated).to(dtype);
}

static Tensor power(const Operand &self, const Operand &exponent) { return pow(self, exponent); }

static Tensor powerInDoubles(const Operand &self, const Operand &exponent) {
  DType dtype = isComplex(getPromotedType({self, exponent})) ? DType::C128 : DType::F64;
  return pow(self.to(dtype), exponent.isNumber() ? exponent : Operand(exponent.to(dtype)));
}

/// `x * 2 ^ count` for f64 and i64, rounded once. The power itself may lie beyond f64, so it comes
/// in parts. Those that shrink leave room for all digits above the subnormal numbers.
static Tensor shiftExponent(Tensor x, Tensor count) {
  constexpr int greatest = 1023, least = -1022, digits = 53;
  for (int part = 0; part < 2; ++part) {
    Tensor isHigh = count > greatest, isLow = count < least;
    x = where(isHigh, x * 0x1p1023, where(isLow, x * 0x1p-969, x));
    count = count - where(isHigh, greatest, where(isLow, least + digits, 0));
  }
  return x * pow(2, clamp(count, least, greatest).to(DType::F64));
}

static Tensor loadExponent(const Tensor &self, const Tensor &other) {
  DType dtype = self.getDType();
  if (isFloat(dtype) && isIntegerOrBool(other.getDType()))
    return shiftExponent(self.to(DType::F64), other.to(DType::I64)).to(dtype);
  bool isPlain = isIntegerOrBool(dtype) || dtype == DType::F32;
  return self * pow(isPlain ? Operand(2.0) : Operand(full({}, 2, dtype)), other);
}

static Tensor heaviside(const Tensor &self, const Tensor &values) {
  requireReal(self);
  requireSameDType(self, values);
  return where(equal(self, 0), values, (self > 0).to(self.getDType()));
}

static Tensor arctangent2(const Tensor &self, const Tensor &other) {
  return applyFloat(MapKind::Atan2, {self, other});
}

static Tensor addcmul(const Tensor &self, const Tensor &tensor1, const Tensor &tensor2,
                      const Operand &value) {
  DType dtype = getPromotedType({self, tensor1, tensor2});
  return (widenAs(self, dtype) + scale(widenAs(tensor1, dtype), value) * widenAs(tensor2, dtype))
      .to(dtype);
}

static Tensor addcdiv(const Tensor &self, const Tensor &tensor1, const Tensor &tensor2,
                      const Operand &value) {
  DType dtype = getPromotedType({self, tensor1, tensor2});
  require(!isIntegerOrBool(dtype), "integers cannot be divided here");
  return (widenAs(self, dtype) + scale(widenAs(tensor1, dtype), value) / widenAs(tensor2, dtype))
      .to(dtype);
}

static Tensor lerp(const Tensor &self, const Tensor &end, const Operand &weight) {
  require(!isIntegerOrBool(self.getDType()), "expected a floating-point tensor, got {}", self);
  requireSameDType(self, end);
  DType dtype = self.getDType();
  Tensor from = widen(self), to = widen(end), w = widenFactor(weight, dtype);
  // Starting from the nearer end makes both ends exact.
  return where(abs(w) < 0.5, from + w * (to - from), to - (to - from) * (1 - w)).to(dtype);
}

static Tensor clampOp(const Tensor &self, const std::optional<Operand> &min,
                      const std::optional<Operand> &max) {
  require(min || max, "at least one of min and max must be given");
  DType dtype = getPromotedType({self, min.value_or(self), max.value_or(self)});
  auto convert = [&](const Operand &bound) {
    return bound.isNumber() ? bound : Operand(bound.to(dtype));
  };
  Tensor raised = min ? maximum(self.to(dtype), convert(*min)) : self.to(dtype);
  return max ? minimum(raised, convert(*max)) : raised;
}

static Tensor complex(const Tensor &real, const Tensor &imag) {
  requireSameDType(real, imag);
  return makeComplex(real, imag);
}

static Tensor polar(const Tensor &length, const Tensor &angle) {
  requireSameDType(length, angle);
  return makeComplex(length * apply(MapKind::Cos, {angle}), length * apply(MapKind::Sin, {angle}));
}

static Tensor atan2Into(const Tensor &self, const Tensor &other, const Tensor &out) {
  requireFloat(out);
  out.write(matchSizes(arctangent2(self, other), out.getSizes(), "the result").to(out.getDType()));
  return out;
}

/// The extreme of two numbers, where NaN stands for a missing one.
template <MapKind Kind>
static Tensor extremeOfPresent(const Tensor &self, const Tensor &other) {
  DType dtype = getPromotedType({self, other});
  Tensor a = self.to(dtype), b = other.to(dtype);
  return where(isNaN(a), b, where(isNaN(b), a, apply(Kind, {a, b})));
}

template <>
void ops::registerFamily<"Binary">(OpRegistry &ops) {
  ops.addPointwise("aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", add);
  ops.addPointwise("aten::add.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor", add);
  ops.addPointwise("aten::sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", sub);
  ops.addPointwise("aten::sub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor", sub);
  ops.addPointwise("aten::rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
                   rsub);
  ops.addPointwise("aten::rsub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor", rsub);
  ops.addPointwise("aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", mul);
  ops.addPointwise("aten::mul.Scalar(Tensor self, Scalar other) -> Tensor", mul);
  ops.addPointwise("aten::div.Tensor(Tensor self, Tensor other) -> Tensor", divide);
  ops.addPointwise("aten::div.Scalar(Tensor self, Scalar other) -> Tensor", divide);
  ops.addPointwise(
      "aten::div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor",
      divideWithMode);
  ops.addPointwise(
      "aten::div.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode) -> Tensor",
      divideWithMode);
  ops.addPointwise("aten::floor_divide(Tensor self, Tensor other) -> Tensor", divideDown);
  ops.addPointwise("aten::floor_divide.Scalar(Tensor self, Scalar other) -> Tensor", divideDown);
  ops.addPointwise("aten::fmod.Tensor(Tensor self, Tensor other) -> Tensor", truncatedRemainder);
  ops.addPointwise("aten::fmod.Scalar(Tensor self, Scalar other) -> Tensor", truncatedRemainder);
  ops.addPointwise("aten::remainder.Tensor(Tensor self, Tensor other) -> Tensor", flooredRemainder);
  ops.addPointwise("aten::remainder.Scalar(Tensor self, Scalar other) -> Tensor", flooredRemainder);
  ops.addPointwise("aten::pow.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor", power);
  ops.addPointwise("aten::pow.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor", power);
  ops.addPointwise("aten::pow.Scalar(Scalar self, Tensor exponent) -> Tensor", power);
  ops.addPointwise("aten::float_power.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor",
                   powerInDoubles);
  ops.addPointwise("aten::float_power.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor",
                   powerInDoubles);
  ops.addPointwise("aten::float_power.Scalar(Scalar self, Tensor exponent) -> Tensor",
                   powerInDoubles);
  ops.addPointwise("aten::ldexp.Tensor(Tensor self, Tensor other) -> Tensor", loadExponent);
  ops.addPointwise("aten::heaviside(Tensor self, Tensor values) -> Tensor", heaviside);
  ops.addPointwise("aten::atan2(Tensor self, Tensor other) -> Tensor", arctangent2);
  ops.addPointwise(
      "aten::addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
      addcmul);
  ops.addPointwise(
      "aten::addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
      addcdiv);
  ops.addPointwise("aten::lerp.Tensor(Tensor self, Tensor end, Tensor weight) -> Tensor", lerp);
  ops.addPointwise("aten::lerp.Scalar(Tensor self, Tensor end, Scalar weight) -> Tensor", lerp);

  ops.addPointwise("aten::minimum(Tensor self, Tensor other) -> Tensor", minimum);
  ops.addPointwise("aten::maximum(Tensor self, Tensor other) -> Tensor", maximum);
  ops.addPointwise("aten::min.other(Tensor self, Tensor other) -> Tensor", minimum);
  ops.addPointwise("aten::max.other(Tensor self, Tensor other) -> Tensor", maximum);
  ops.addPointwise("aten::clamp(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor",
                   clampOp);
  ops.addPointwise("aten::clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor",
                   clampOp);
  ops.addPointwise("aten::clamp_min(Tensor self, Scalar min) -> Tensor", maximum);
  ops.addPointwise("aten::clamp_min.Tensor(Tensor self, Tensor min) -> Tensor", maximum);
  ops.addPointwise("aten::clamp_max(Tensor self, Scalar max) -> Tensor", minimum);
  ops.addPointwise("aten::clamp_max.Tensor(Tensor self, Tensor max) -> Tensor", minimum);

  ops.addPointwise("aten::complex(Tensor real, Tensor imag) -> Tensor", complex);
  ops.addPointwise("aten::polar(Tensor abs, Tensor angle) -> Tensor", polar);
  ops.add("aten::atan2.out(Tensor self, Tensor other, *, Tensor(a!) out) -> Tensor(a!)", atan2Into);
  ops.addPointwise("aten::fmin(Tensor self, Tensor other) -> Tensor",
                   extremeOfPresent<MapKind::Min>);
  ops.addPointwise("aten::fmax(Tensor self, Tensor other) -> Tensor",
                   extremeOfPresent<MapKind::Max>);
}
