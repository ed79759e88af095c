#include "Element.h"

#include "rushlight/Ops/Arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace rushlight::trace {

using ops::Tensor;

/// A constant with more bits than these, times a size, would soon be rounded.
static constexpr int maxFractionBits = 10;
/// A float that would not be exact for sizes like this one is left to a kernel.
static constexpr int64_t largeSize = 1 << 16;

static std::optional<Fraction> toFraction(const Element &element) {
  if (const auto *fraction = std::get_if<Fraction>(&element))
    return *fraction;
  double value = std::get<double>(element);
  for (int64_t denominator = 1; denominator <= 1 << maxFractionBits; denominator *= 2)
    if (double scaled = value * double(denominator);
        scaled == std::trunc(scaled) && std::abs(scaled) <= double(maxSize))
      return Fraction{int64_t(scaled), denominator};
  return std::nullopt;
}

static double roundTo(DType dtype, double value) {
  return decodeFloat(encodeFloat(value, dtype), dtype);
}

static SymInt truncate(const Fraction &value) {
  const auto &[numerator, denominator, isRounded] = value;
  return where(numerator < 0, ceilDiv(numerator, denominator), floorDiv(numerator, denominator));
}

std::optional<Element> ElementArithmetic::fit(SymInt value, DType dtype) {
  if (value.isConstant() || dtype == DType::I64 || dtype == DType::Bool)
    return *Tensor::fromInteger(value, dtype).getKnownInteger();
  SymBool fits = value >= INT32_MIN && value <= INT32_MAX;
  if (dtype != DType::I32 || fits.isFalse())
    return std::nullopt;
  isExact = isExact && fits;
  return value;
}

std::optional<Element> ElementArithmetic::fit(Fraction value, DType dtype) {
  std::optional<int64_t> denominator = value.denominator.getConstant();
  if ((dtype != DType::F32 && dtype != DType::F64) || denominator > 1 << 2 * maxFractionBits)
    return std::nullopt;
  // An f64 could hold more, but its products must not overflow here.
  int64_t most = int64_t(1) << (dtype == DType::F32 ? 24 : 31);
  SymBool fits = value.numerator >= -most && value.numerator <= most;
  auto makeLarge = [](SymInt symbol) { return SymInt(std::min(symbol.getRange().max, largeSize)); };
  if (fits.asInt().substitute(makeLarge) != 1)
    return std::nullopt;
  isExact = isExact && fits && value.denominator > 0;
  value.isRounded = !denominator || !std::has_single_bit(uint64_t(*denominator));
  return value;
}

std::optional<Element> ElementArithmetic::cast(const Element &element, DType dtype) {
  if (!isIntegerOrBool(dtype) && !isFloat(dtype))
    return std::nullopt;
  if (const auto *integer = std::get_if<SymInt>(&element)) {
    if (!isFloat(dtype))
      return fit(*integer, dtype);
    if (integer->isConstant())
      return *Tensor::fromInteger(*integer, dtype).getKnownFloat();
    return fit(Fraction{*integer, 1}, dtype);
  }
  if (const auto *real = std::get_if<double>(&element)) {
    if (isFloat(dtype))
      return roundTo(dtype, *real);
    if (dtype == DType::Bool)
      return SymInt(*real != 0);
    return std::abs(*real) < 0x1p62 ? fit(SymInt(int64_t(*real)), dtype) : std::nullopt;
  }
  const auto &fraction = std::get<Fraction>(element);
  if (isFloat(dtype))
    return fit(fraction, dtype);
  return fit(dtype == DType::Bool ? fraction.numerator : truncate(fraction), dtype);
}

std::optional<Element>
ElementArithmetic::mapIntegers(MapKind kind, std::span<const Element> operands, DType dtype) {
  std::vector<Tensor> scalars;
  for (const Element &operand : operands) {
    bool isBool = dtype == DType::Bool || (kind == MapKind::Select && scalars.empty());
    scalars.push_back(
        Tensor::fromInteger(std::get<SymInt>(operand), isBool ? DType::Bool : DType::I64));
  }
  SymInt lhs = std::get<SymInt>(operands.front()), rhs = std::get<SymInt>(operands.back());
  std::optional<int64_t> left = lhs.getConstant(), right = rhs.getConstant();
  if (left && right && (kind == MapKind::And || kind == MapKind::Or || kind == MapKind::Xor))
    return SymInt(kind == MapKind::And  ? *left & *right
                  : kind == MapKind::Or ? *left | *right
                                        : *left ^ *right);
  std::optional<SymInt> value = ops::map(kind, scalars).getKnownInteger();
  return value ? fit(*value, *getResultType(kind, dtype)) : std::nullopt;
}

static std::optional<double> mapFloats(MapKind kind, double lhs, double rhs) {
  switch (kind) {
  case MapKind::Floor:
    return std::floor(lhs);
  case MapKind::Ceil:
    return std::ceil(lhs);
  case MapKind::Trunc:
    return std::trunc(lhs);
  case MapKind::RoundEven:
    return std::nearbyint(lhs);
  case MapKind::Sqrt:
    return std::sqrt(lhs);
  case MapKind::Exp:
    return std::exp(lhs);
  case MapKind::Log:
    return std::log(lhs);
  case MapKind::Pow:
    return std::pow(lhs, rhs);
  case MapKind::Neg:
    return -lhs;
  case MapKind::Abs:
    return std::abs(lhs);
  case MapKind::Add:
    return lhs + rhs;
  case MapKind::Sub:
    return lhs - rhs;
  case MapKind::Mul:
    return lhs * rhs;
  case MapKind::Div:
    return lhs / rhs;
  case MapKind::Min:
    return std::isnan(rhs) ? rhs : std::min(lhs, rhs);
  case MapKind::Max:
    return std::isnan(rhs) ? rhs : std::max(lhs, rhs);
  case MapKind::Equal:
    return lhs == rhs;
  case MapKind::Less:
    return lhs < rhs;
  case MapKind::LessEqual:
    return lhs <= rhs;
  default:
    return std::nullopt;
  }
}

std::optional<Element> ElementArithmetic::mapFractions(MapKind kind, const Fraction &lhs,
                                                       const Fraction &rhs, DType dtype) {
  switch (kind) {
  case MapKind::Floor:
    return Fraction{floorDiv(lhs.numerator, lhs.denominator), 1};
  case MapKind::Ceil:
    return Fraction{ceilDiv(lhs.numerator, lhs.denominator), 1};
  case MapKind::Trunc:
    return Fraction{truncate(lhs), 1};
  case MapKind::Neg:
    return Fraction{-lhs.numerator, lhs.denominator, lhs.isRounded};
  default:
    break;
  }
  if (lhs.isRounded || rhs.isRounded)
    return std::nullopt;
  // Both denominators are powers of two, so the greater is a common one.
  SymInt common = max(lhs.denominator, rhs.denominator);
  SymInt left = lhs.numerator * floorDiv(common, lhs.denominator);
  SymInt right = rhs.numerator * floorDiv(common, rhs.denominator);
  switch (kind) {
  case MapKind::Add:
    return fit(Fraction{left + right, common}, dtype);
  case MapKind::Sub:
    return fit(Fraction{left - right, common}, dtype);
  case MapKind::Mul:
    return fit(Fraction{lhs.numerator * rhs.numerator, lhs.denominator * rhs.denominator}, dtype);
  case MapKind::Div:
    if ((right < 0).isTrue())
      return fit(Fraction{-left, -right}, dtype);
    return right != 0 && (right >= 0).isTrue() ? fit(Fraction{left, right}, dtype) : std::nullopt;
  case MapKind::Min:
    return Fraction{min(left, right), common};
  case MapKind::Max:
    return Fraction{max(left, right), common};
  case MapKind::Equal:
    return eq(left, right).asInt();
  case MapKind::Less:
    return (left < right).asInt();
  case MapKind::LessEqual:
    return (left <= right).asInt();
  default:
    return std::nullopt;
  }
}

std::optional<Element> ElementArithmetic::map(MapKind kind, std::span<const Element> operands,
                                              DType dtype) {
  if (isIntegerOrBool(dtype))
    return mapIntegers(kind, operands, dtype);
  if (kind == MapKind::Select) {
    std::optional<Fraction> ifTrue = toFraction(operands[1]), ifFalse = toFraction(operands[2]);
    if (!ifTrue || !ifFalse || ifTrue->denominator != 1 || ifFalse->denominator != 1)
      return std::nullopt;
    auto condition = SymBool::fromBit(std::get<SymInt>(operands.front()));
    return Fraction{where(condition, ifTrue->numerator, ifFalse->numerator), 1};
  }
  const auto *lhs = std::get_if<double>(&operands.front());
  const auto *rhs = std::get_if<double>(&operands.back());
  if (lhs && rhs) {
    std::optional<double> value = mapFloats(kind, *lhs, *rhs);
    return value ? cast(*value, *getResultType(kind, dtype)) : std::nullopt;
  }
  std::optional<Fraction> left = toFraction(operands.front()), right = toFraction(operands.back());
  return left && right ? mapFractions(kind, *left, *right, dtype) : std::nullopt;
}

} // namespace rushlight::trace
