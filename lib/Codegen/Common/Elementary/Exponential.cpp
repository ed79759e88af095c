#include "Exponential.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <bit>
#include <cmath>

using namespace rushlight;
using namespace rushlight::codegen;
namespace math = mlir::math;

static constexpr double infinity = INFINITY, notANumber = NAN;
/// The first part of ln 2 has 32 bits, so its product with an exponent is exact.
static constexpr double ln2High = 0x1.62e42feep-1, ln2Low = 0x1.a39ef35793c76p-33;

/// One of MLIR's own polynomials for f32.
template <typename Op>
static Term approximate(Term x) {
  return {x.builder, x.builder->make<Op>(x.value)};
}

/// Adding this rounds an f32 to n, and leaves in the low bits the exponent field of 2^(n - 1). That
/// of 2^n would overflow before the result does.
static double getFieldShift(Term x) { return getRoundingShift(x) + 126; }

/// 2^n * e^rest, with a minimax fit for the second factor. A result near or below the least normal
/// number is rounded as an integer, which is its bits: a product that underflows takes a CPU a
/// hundred times as long, and every masked score of a softmax would make one.
static Term finishExp(Term shifted, Term rest, Term isTiny) {
  Term twice = evaluatePolynomial(
      rest, {0.00276291207, 0.0167374704, 0.083336778, 0.333330423, 0.999999881, 2, 2});
  Term field = toBits(shifted);
  Term result = twice * fromBits(shiftBits(where(isTiny, addBits(field, 149), field), 23));
  Term tinyBits{rest.builder, rest.builder->make<mlir::arith::FPToSIOp>(field.value.getType(),
                                                                        (result + 0.5).value)};
  return where(isTiny, fromBits(tinyBits), result);
}

static Term expOfSingle(Term x) {
  // Beyond these bounds the result is 0 or infinite. A NaN passes both.
  x = where(x < -104.0, -104.0, x);
  x = where(x > 89.0, 89.0, x);
  Term shifted = multiplyAdd(x, M_LOG2E, getFieldShift(x));
  Term n = shifted - getFieldShift(x), rest = x;
  // The first part of ln 2 has 9 bits, so its product with n is exact.
  for (double part : {0.693359375, M_LN2 - 0.693359375})
    rest = multiplyAdd(n, -part, rest);
  return finishExp(shifted, rest, x < -86.9);
}

Term codegen::exp2OfSingle(Term x) {
  // 2^-150 is a tie, which must round down.
  x = where(x < std::nextafter(-150.0F, 0.0F), -151.0, x);
  x = where(x > 128.25, 128.25, x);
  Term shifted = x + getFieldShift(x), n = shifted - getFieldShift(x);
  return finishExp(shifted, (x - n) * M_LN2, x < -125.25);
}

static Term roundProduct(Term x, double factor) {
  return multiplyAdd(x, factor, getRoundingShift(x)) - getRoundingShift(x);
}

/// 2 to the power of a whole double.
static Term getPowerOfTwo(Term n) {
  return fromBits(shiftBits(toBits(n + (getRoundingShift(n) + 1023)), 52));
}

/// Splits e^x into 2^n and the rest, and gives n and that rest.
static std::pair<Term, Term> reduceExp(Term x, int precision) {
  Term n = roundProduct(x, M_LOG2E);
  Term rest = multiplyAdd(n, -ln2Low, multiplyAdd(n, -ln2High, x));
  return {n, sumSeries(rest, M_LN2 / 2, precision, getInverseFactorial)};
}

/// x * 2^n, by two factors, as 2^n may lie outside the normal numbers.
static Term scale(Term x, Term n) {
  Term half = roundProduct(n, 0.5), scaled = x * getPowerOfTwo(half);
  return scaled * getPowerOfTwo(n - half);
}

static Term expOfDouble(Term x) {
  // Masked scores skip the slow underflow.
  Term vanishes = x < -746.0;
  auto [n, rest] = reduceExp(where(vanishes, 0.0, where(x > 710.0, 710.0, x)), x.getPrecision());
  return where(vanishes, 0.0, scale(rest, n));
}

Term codegen::exp(Term x) { return x.isDouble() ? expOfDouble(x) : expOfSingle(x); }

/// Near 0, where subtracting would cancel, it is Taylor's series.
Term codegen::expm1(Term x) {
  Term series = x * sumSeries(x, 0.5, x.getPrecision(),
                              [](int degree) { return getInverseFactorial(degree + 1); });
  Term isSmall = abs(x) < 0.5;
  return where(isSmall, series, exp(x) - 1.0);
}

/// Splits a positive number into 2^n and a factor between the square roots of 1/2 and 2. Gives n
/// and that factor.
static std::pair<Term, Term> splitExponent(Term x) {
  int fractionBits = x.getPrecision() - 1, bias = x.isDouble() ? 1023 : 127;
  auto getBits = [&](double number) -> int64_t {
    return x.isDouble() ? std::bit_cast<int64_t>(number) : std::bit_cast<int32_t>(float(number));
  };
  Term isTiny = x < std::ldexp(1.0, 1 - bias);
  // The sum carries into the exponent field just where the factor would pass the root of 2.
  Term bits = addBits(toBits(where(isTiny, x * 0x1p54, x)), getBits(1) - getBits(M_SQRT1_2));
  double shift = getRoundingShift(x);
  Term n = fromBits(addBits(shiftBits(bits, -fractionBits), getBits(shift))) - (shift + bias);
  Term fraction = maskBits(bits, (int64_t(1) << fractionBits) - 1);
  return {where(isTiny, n - 54.0, n), fromBits(addBits(fraction, getBits(M_SQRT1_2)))};
}

/// The same, with the logarithm of the factor.
static std::pair<Term, Term> reduceLog(Term x, int precision) {
  auto [n, factor] = splitExponent(x);
  Term f = factor - 1.0;
  // log(1 + f) = 2 atanh(s), whose first term is f - s f. So s only makes a correction.
  Term s = f / (f + 2.0), square = s * s;
  Term series =
      sumSeries(square, 0.03, precision - 6, [](int degree) { return 2.0 / (2 * degree + 3); });
  return {n, multiplyAdd(s, multiplyAdd(square, series, -f), f)};
}

/// `log` holds where `x` is positive and finite.
static Term finishLog(Term x, Term log) {
  log = where(x < infinity, log, x);
  log = where(x < 0.0, notANumber, log);
  return where(equal(x, 0.0), -infinity, log);
}

static Term logOfDouble(Term x, int precision) {
  auto [n, rest] = reduceLog(x, precision);
  return finishLog(x, multiplyAdd(n, ln2High, multiplyAdd(n, ln2Low, rest)));
}

Term codegen::log(Term x) {
  if (x.isDouble())
    return logOfDouble(x, x.getPrecision());
  // MLIR's polynomial takes subnormal numbers for the least normal one.
  Term isTiny = x < 0x1p-126, log = approximate<math::LogOp>(where(isTiny, x * 0x1p24, x));
  return where(isTiny, log - 24 * M_LN2, log);
}

/// The quotient makes up for the rounding of 1 + x.
Term codegen::log1p(Term x) {
  Term sum = x + 1.0, correction = x / (sum - 1.0), isOne = equal(sum, 1.0);
  Term result = (x.isDouble() ? log(sum) : approximate<math::LogOp>(sum)) * correction;
  return where(isOne | equal(sum, infinity), x, result);
}

Term codegen::log2(Term x) {
  auto [n, rest] = reduceLog(x, x.getPrecision());
  return finishLog(x, multiplyAdd(rest, M_LOG2E, n));
}

/// In f64, as the exponential magnifies the error of the logarithm.
static Term raiseSingle(Term base, Term exponent) {
  constexpr int logPrecision = 40, expPrecision = 33;
  Term log = logOfDouble(toDouble(base), logPrecision), product = log * toDouble(exponent);
  product = where(product < -110.0, -110.0, product);
  auto [n, rest] = reduceExp(where(product > 90.0, 90.0, product), expPrecision);
  return toSingle(rest * getPowerOfTwo(n));
}

namespace {
/// A number with about twice the precision of a double, as the sum of two.
struct Extended {
  /// This must be the greater of the two, or be 0.
  Extended plus(const Extended &other) const {
    Term sum = high + other.high, lost = (high - sum) + other.high;
    return {sum, lost + (low + other.low)};
  }

  Extended times(const Extended &other) const {
    Term product = high * other.high, lost = multiplyAddExactly(high, other.high, -product);
    return {product, multiplyAdd(high, other.low, multiplyAdd(low, other.high, lost))};
  }

  Term high, low;
};
} // namespace

/// The first two terms of 2 atanh(s) are extended.
static Extended extendLog(Term x) {
  auto [n, factor] = splitExponent(x);
  Term f = factor - 1.0, sum = factor + 1.0, inverse = 1.0 / sum, quotient = f * inverse;
  Term rest = multiplyAddExactly(-quotient, sum, f);
  Extended s{quotient, multiplyAdd(quotient, (sum - 1.0) - factor, rest) * inverse};
  Extended square = s.times(s), cube = square.times(s);
  Term series = square.high * sumSeries(square.high, 0.03, x.getPrecision() - 2,
                                        [](int degree) { return 2.0 / (2 * degree + 5); });
  Extended twoThirds{x.like(2.0 / 3), x.like(0x1p-53 / 3)};
  Extended tail = cube.times(twoThirds.plus({series, x.like(0)}));
  Extended log = Extended{s.high * 2.0, s.low * 2.0}.plus(tail);
  return Extended{n * ln2High, n * ln2Low}.plus(log);
}

static Term raiseDouble(Term base, Term exponent) {
  Extended log = extendLog(base);
  // An infinite product has no low part, but then its high part decides.
  log.high = finishLog(base, log.high);
  Extended product = log.times({exponent, base.like(0)});
  Term vanishes = product.high < -750.0, overflows = product.high > 715.0;
  Term n = roundProduct(product.high, M_LOG2E), high = multiplyAdd(n, -ln2High, product.high);
  Term low = multiplyAdd(n, -ln2Low, product.low), rest = high + low;
  Term series = sumSeries(rest, M_LN2 / 2, base.getPrecision(),
                          [](int degree) { return getInverseFactorial(degree + 2); });
  Term tail = multiplyAdd(rest * rest, series, low);
  Extended power = Extended{base.like(1), base.like(0)}.plus({high, tail});
  return where(vanishes, 0.0, where(overflows, infinity, scale(power.high + power.low, n)));
}

/// It is so nearly correctly rounded that a power which the dtype can hold comes out exactly.
Term codegen::pow(Term base, Term exponent) {
  Term magnitude = abs(base);
  Term result = (base.isDouble() ? raiseDouble : raiseSingle)(magnitude, exponent);
  Term isWhole = equal(trunc(exponent), exponent), half = exponent * 0.5;
  Term isEven = equal(trunc(half), half), isNegative = base < 0.0;
  result = where(isWhole & equal(magnitude, 1.0), 1.0, result);
  Term withSign = copySign(result, base), isUndefined = isNegative & (base > -infinity);
  result = where(isEven, result, where(isWhole, withSign, where(isUndefined, notANumber, result)));
  Term hasZeroExponent = equal(exponent, 0.0);
  return where(hasZeroExponent | equal(base, 1.0), 1.0, result);
}

/// (e^x + sign * e^-x) / 2, for an `x` that is not negative.
static Term averageExponentials(Term x, double sign) {
  // There the second no longer counts, and the first would overflow before the result does.
  Term isLarge = x > 80.0, power = exp(where(isLarge, x * 0.5, x)), half = power * 0.5;
  Term large = half * power;
  return where(isLarge, large, half + sign * 0.5 / power);
}

Term codegen::sinh(Term x) {
  Term series = x * sumSeries(x * x, 1, x.getPrecision(),
                              [](int degree) { return getInverseFactorial(2 * degree + 1); });
  Term magnitude = abs(x), isSmall = magnitude < 1.0;
  return where(isSmall, series, copySign(averageExponentials(magnitude, -1), x));
}

Term codegen::cosh(Term x) { return averageExponentials(abs(x), 1); }

Term codegen::tanh(Term x) {
  if (!x.isDouble())
    return approximate<math::TanhOp>(x);
  Term magnitude = abs(x), growth = expm1(where(magnitude > 20.0, 20.0, magnitude) * 2.0);
  return copySign(growth / (growth + 2.0), x);
}

/// The ratio is a minimax fit of erf(x) / x, by relative error, up to where erf rounds to 1.
static Term erfOfSingle(Term x) {
  Term square = x * x;
  Term above = evaluatePolynomial(square, {2.05008678e-06, 0.000284883223, 0.00376563193,
                                           0.0527487695, 0.190406799, 1.12837911});
  Term below = evaluatePolynomial(
      square, {3.80917372e-05, 0.00116253947, 0.0149692465, 0.114109248, 0.502076387, 1});
  Term ratio = x * above / below, isLarge = square > 3.92 * 3.92;
  Term isSaturated = isLarge | (abs(ratio) > 1.0);
  return where(isSaturated, copySign(x.like(1), x), ratio);
}

/// Taylor's series up to 1. From there to 6, where erf rounds to 1, the polynomial is a Chebyshev
/// fit of erfc(x) * exp(x * x).
static Term erfOfDouble(Term x) {
  Term magnitude = abs(x);
  magnitude = where(magnitude > 6.0, 6.0, magnitude);
  Term square = magnitude * magnitude, isSmall = magnitude < 1.0, sum = magnitude + 2.5;
  Term series = x * sumSeries(square, 1, x.getPrecision(), [](int degree) {
                  return (degree % 2 ? -M_2_SQRTPI : M_2_SQRTPI) * getInverseFactorial(degree) /
                         (2 * degree + 1);
                });
  Term scaled =
      evaluatePolynomial((magnitude - 2.5) / sum,
                         {-1.587633893127344e-06, -2.2328516517555215e-06, 7.499735050763299e-06,
                          1.8596747731144528e-05, -3.4175718896856294e-05, -0.00012887483134837842,
                          0.0002283799633257643, 0.0008759152875774328, -0.0026423659518134547,
                          -0.003993701160123029, 0.03992253907546523, -0.12503305237891782,
                          0.2517131932174488, -0.37173673394897294, 0.2108063640611436});
  auto [n, rest] = reduceExp(-square, x.getPrecision());
  Term tail = scaled * rest;
  return where(isSmall, series, copySign(1.0 - tail * getPowerOfTwo(n), x));
}

Term codegen::erf(Term x) { return x.isDouble() ? erfOfDouble(x) : erfOfSingle(x); }
