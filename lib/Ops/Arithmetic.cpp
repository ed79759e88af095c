#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

Parts ops::getParts(const Tensor &tensor) {
  if (!isComplex(tensor.getDType()))
    return {tensor, Tensor::fromInteger(0, tensor.getDType())};
  return {map(MapKind::Real, {tensor}), map(MapKind::Imag, {tensor})};
}

Tensor ops::makeComplex(const Tensor &real, const Tensor &imag) {
  return map(MapKind::Complex, {real, imag});
}

static Parts multiplyParts(const Parts &a, const Parts &b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

/// Smith's method, which avoids the overflow of squaring the divisor.
static Parts divideParts(const Parts &a, const Parts &b) {
  Tensor isRealLarger = abs(b.real) >= abs(b.imag);
  Tensor large = where(isRealLarger, b.real, b.imag), small = where(isRealLarger, b.imag, b.real);
  Tensor ratio = where(equal(large, 0), small, small / large), divisor = large + small * ratio;
  return {where(isRealLarger, a.real + a.imag * ratio, a.real * ratio + a.imag) / divisor,
          where(isRealLarger, a.imag - a.real * ratio, a.imag * ratio - a.real) / divisor};
}

static Tensor applyComplex(DType dtype, MapKind kind, const Tensor &lhs, const Tensor &rhs) {
  DType component = getComponentType(dtype);
  auto getWideParts = [&](const Tensor &tensor) {
    auto [real, imag] = getParts(tensor);
    return Parts{widenAs(real, component), widenAs(imag, component)};
  };
  Parts a = getWideParts(lhs), b = getWideParts(rhs);
  Parts result = kind == MapKind::Mul ? multiplyParts(a, b)
                 : kind == MapKind::Div
                     ? divideParts(a, b)
                     : Parts{map(kind, {a.real, b.real}), map(kind, {a.imag, b.imag})};
  return makeComplex(result.real.to(component), result.imag.to(component));
}

Tensor ops::operator+(const Operand &lhs, const Operand &rhs) {
  DType dtype = getPromotedType({lhs, rhs});
  if (isComplex(dtype))
    return applyComplex(dtype, MapKind::Add, lhs, rhs);
  return apply(dtype == DType::Bool ? MapKind::Or : MapKind::Add, {lhs, rhs});
}

Tensor ops::operator-(const Operand &lhs, const Operand &rhs) {
  DType dtype = getPromotedType({lhs, rhs});
  return isComplex(dtype) ? applyComplex(dtype, MapKind::Sub, lhs, rhs)
                          : apply(MapKind::Sub, {lhs, rhs});
}

static Tensor applyFactor(DType dtype, MapKind kind, const Tensor &lhs, const Tensor &rhs) {
  if (isComplex(dtype))
    return applyComplex(dtype, kind, lhs, rhs);
  return map(kind, {widenAs(lhs, dtype), widenFactor(rhs, dtype)}).to(dtype);
}

Tensor ops::operator*(const Operand &lhs, const Operand &rhs) {
  DType dtype = getPromotedType({lhs, rhs});
  return applyFactor(dtype, dtype == DType::Bool ? MapKind::And : MapKind::Mul, lhs, rhs);
}

Tensor ops::operator/(const Operand &lhs, const Operand &rhs) {
  return applyFactor(getFloatType(getPromotedType({lhs, rhs})), MapKind::Div, lhs, rhs);
}

Tensor ops::operator-(const Tensor &tensor) {
  if (!isComplex(tensor.getDType()))
    return apply(MapKind::Neg, {tensor});
  auto [real, imag] = getParts(tensor);
  return makeComplex(-real, -imag);
}

Tensor ops::scale(const Tensor &tensor, const Operand &factor) {
  DType dtype = tensor.getDType();
  return factor.getKnownFloat() == 1 ? tensor
                                     : (tensor * factor.to(getComputeType(dtype))).to(dtype);
}

Tensor ops::equal(const Operand &lhs, const Operand &rhs) {
  DType dtype = getPromotedType({lhs, rhs});
  if (!isComplex(dtype))
    return apply(MapKind::Equal, {lhs, rhs});
  Parts a = getParts(lhs.to(dtype)), b = getParts(rhs.to(dtype));
  return equal(a.real, b.real) & equal(a.imag, b.imag);
}

Tensor ops::operator<(const Operand &lhs, const Operand &rhs) {
  return apply(MapKind::Less, {lhs, rhs});
}

Tensor ops::operator<=(const Operand &lhs, const Operand &rhs) {
  return apply(MapKind::LessEqual, {lhs, rhs});
}

Tensor ops::operator>(const Operand &lhs, const Operand &rhs) { return rhs < lhs; }
Tensor ops::operator>=(const Operand &lhs, const Operand &rhs) { return rhs <= lhs; }
Tensor ops::operator~(const Tensor &tensor) { return apply(MapKind::Not, {tensor}); }

Tensor ops::operator&(const Operand &lhs, const Operand &rhs) {
  return apply(MapKind::And, {lhs, rhs});
}

Tensor ops::operator|(const Operand &lhs, const Operand &rhs) {
  return apply(MapKind::Or, {lhs, rhs});
}

Tensor ops::operator^(const Operand &lhs, const Operand &rhs) {
  return apply(MapKind::Xor, {lhs, rhs});
}

Tensor ops::where(const Tensor &condition, const Operand &ifTrue, const Operand &ifFalse) {
  // Programs from before PyTorch 2 hold masks as bytes.
  require(condition.getDType() <= DType::U8, "expected a bool condition, got {}", condition);
  DType dtype = getPromotedType({ifTrue, ifFalse});
  return map(MapKind::Select, {condition.to(DType::Bool), ifTrue.to(dtype), ifFalse.to(dtype)});
}

/// A Python int that lies beyond a narrow integer dtype does not wrap, as it would in arithmetic.
/// It has no effect if it is the loose side of a bound, and is an error otherwise.
static Operand fitBound(const Operand &bound, DType dtype, MapKind kind) {
  if (!bound.isNumber() || !isInteger(bound.getDType()) || !isInteger(dtype) || dtype == DType::I64)
    return bound;
  SymInt lowest = *getLowest(dtype).getKnownInteger();
  SymInt highest = dtype == DType::U8 ? 255 : -lowest - 1;
  std::optional<SymInt> known = bound.getKnownInteger();
  SymInt value = known ? *known : readInteger(bound);
  require(kind == MapKind::Max ? value <= highest : value >= lowest,
          "the bound {} is outside the range of {}", value, dtype);
  return min(max(value, lowest), highest);
}

Tensor ops::minimum(const Operand &lhs, const Operand &rhs) {
  return apply(MapKind::Min, {lhs, fitBound(rhs, lhs.getDType(), MapKind::Min)});
}

Tensor ops::maximum(const Operand &lhs, const Operand &rhs) {
  return apply(MapKind::Max, {lhs, fitBound(rhs, lhs.getDType(), MapKind::Max)});
}

Tensor ops::clamp(const Tensor &tensor, const Operand &least, const Operand &greatest) {
  return minimum(maximum(tensor, least), greatest);
}

Tensor ops::floor(const Tensor &tensor) { return apply(MapKind::Floor, {tensor}); }

Tensor ops::abs(const Tensor &tensor) {
  if (!isComplex(tensor.getDType()))
    return apply(MapKind::Abs, {tensor});
  auto [real, imag] = getParts(widen(tensor));
  Tensor a = abs(real), b = abs(imag), large = maximum(a, b);
  Tensor ratio = where(equal(large, 0), 0, minimum(a, b) / large);
  return where(equal(a, infinity) | equal(b, infinity), infinity, large * sqrt(1 + ratio * ratio))
      .to(getComponentType(tensor.getDType()));
}

Tensor ops::isNaN(const Tensor &tensor) { return ~equal(tensor, tensor); }
Tensor ops::exp(const Tensor &tensor) { return applyFloat(MapKind::Exp, {tensor}); }
Tensor ops::log(const Tensor &tensor) { return applyFloat(MapKind::Log, {tensor}); }
Tensor ops::log1p(const Tensor &tensor) { return applyFloat(MapKind::Log1p, {tensor}); }
Tensor ops::sqrt(const Tensor &tensor) { return applyFloat(MapKind::Sqrt, {tensor}); }
Tensor ops::tanh(const Tensor &tensor) { return applyFloat(MapKind::Tanh, {tensor}); }

Tensor ops::rsqrt(const Tensor &tensor) {
  DType dtype = getFloatType(tensor.getDType());
  return (1 / sqrt(widenAs(tensor, dtype))).to(dtype);
}

Tensor ops::sigmoid(const Tensor &tensor) {
  DType dtype = getFloatType(tensor.getDType());
  return (1 / (1 + exp(-widenAs(tensor, dtype)))).to(dtype);
}

Tensor ops::logSigmoid(const Tensor &tensor) {
  requireFloat(tensor);
  Tensor x = widen(tensor);
  return (minimum(x, 0) - log1p(exp(-abs(x)))).to(tensor.getDType());
}

/// By squaring, so that the result is exact until it wraps.
static Tensor raiseIntegers(Tensor base, const Tensor &exponent) {
  DType dtype = base.getDType();
  Tensor result = full(base.getSizes(), 1, dtype);
  if (std::optional<SymInt> known = exponent.getKnownInteger(); known && known->isConstant())
    if (int64_t bits = known->getConstantTerm(); bits >= 0) {
      for (; bits; bits /= 2, base = base * base)
        if (bits % 2)
          result = result * base;
      return result;
    }
  Tensor isZero = (exponent < 0) & ~equal(abs(base), 1);
  for (int bit = 0; bit < 8 * getByteSize(dtype); ++bit, base = base * base)
    result = where((exponent & int64_t(uint64_t(1) << bit)).to(DType::Bool), result * base, result);
  return where(isZero, 0, result);
}

static OptionalTensor raiseToSimplePower(const Tensor &x, double exponent) {
  if (exponent == 0)
    return full(x.getSizes(), 1, x.getDType());
  if (exponent == 1)
    return x;
  if (exponent == 2)
    return x * x;
  if (exponent == 3)
    return x * x * x;
  if (exponent == 0.5)
    return sqrt(x);
  if (exponent == -0.5)
    return rsqrt(x);
  if (exponent == -1)
    return 1 / x;
  return exponent == -2 ? OptionalTensor(1 / (x * x)) : std::nullopt;
}

Tensor ops::pow(const Operand &base, const Operand &exponent) {
  DType dtype = getPromotedType({base, exponent});
  std::optional<double> known = exponent.isNumber() ? exponent.getKnownFloat() : std::nullopt;
  if (isInteger(dtype)) {
    require(!known || *known >= 0, "integers cannot be raised to a negative integer power");
    return raiseIntegers(base.to(dtype), exponent.to(dtype));
  }
  if (!known)
    return apply(MapKind::Pow, {base, exponent});
  Tensor x = widenAs(base, dtype);
  // For f16 alone PyTorch keeps to pow, which unlike sqrt drops the sign of -0 and -infinity.
  if (dtype == DType::F16 && (*known == 0.5 || *known == -0.5))
    x = where(equal(x, 0) | equal(x, -infinity), abs(x), x);
  OptionalTensor result = raiseToSimplePower(x, *known);
  return result ? result->to(dtype) : apply(MapKind::Pow, {base, exponent});
}
