/// The gamma function's logarithm, its derivatives, and Hurwitz's zeta function.
#include "Gamma.h"

#include <array>
#include <cmath>
#include <numbers>

using namespace rushlight;
using namespace rushlight::ops;
using std::numbers::pi;

/// B(2), B(4), ...
static constexpr std::array bernoulliNumbers = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                                5. / 66, -691. / 2730, 7. / 6,  -3617. / 510};
/// From here on, the asymptotic series with those numbers reach the precision of f64.
static constexpr int asymptoticArgument = 10;

/// The sum of `B(n) / divisor(n) * x^(2 - n)` over the even n.
static Tensor sumBernoulliTerms(const Tensor &inverse, double (*divisor)(double)) {
  std::vector<double> coefficients;
  for (double number : bernoulliNumbers)
    coefficients.push_back(number / divisor(2.0 * double(coefficients.size() + 1)));
  return evaluatePolynomial(inverse * inverse, coefficients);
}

/// The argument of a function of period π, without the rounding error of `x * π`.
static Tensor getReducedAngle(const Tensor &x) { return pi * (x - roundEven(x)); }

/// `logGamma(2 + t)` for `t` within a half of 0. Its zero is a factor, so nothing cancels there.
static Tensor logGammaNearTwo(const Tensor &t) {
  static const std::vector<double> coefficients = [] {
    std::vector<double> series = {1 - std::numbers::egamma};
    for (int k = 2; k < 28; ++k)
      series.push_back(double(std::riemann_zetal(k) - 1) / (k % 2 ? -k : k));
    return series;
  }();
  return t * evaluatePolynomial(t, coefficients);
}

Tensor ops::logGamma(const Tensor &x) {
  Tensor isReflected = x < -0.5, y = where(isReflected, -x, x), isLarge = y >= asymptoticArgument;
  Tensor whole = roundEven(y), t = y - whole, isLow = whole < 2;
  Tensor factors = where(whole < 1, abs(y) * (1 + y), where(isLow, y, 1));
  for (int step = 2; step < asymptoticArgument; ++step)
    factors = where(whole > step, factors * (t + step), factors);
  Tensor logarithm = log(where(isLarge, y, factors)), inverse = 1 / y;
  Tensor stirling = (y - 0.5) * (logarithm - 1) + (std::log(2 * pi) - 1) / 2 +
                    inverse * sumBernoulliTerms(inverse, [](double n) { return n * (n - 1); });
  Tensor result =
      where(isLarge, stirling, logGammaNearTwo(t) + where(isLow, -logarithm, logarithm));
  Tensor sine = abs(sin(getReducedAngle(y)));
  return where(isInfinite(x) | (isReflected & equal(sine, 0)), infinity,
               where(isReflected, -log(y * sine / pi) - result, result));
}

Tensor ops::logFactorial(const Tensor &x) {
  return where(x < 0.5, logGammaNearTwo(x) - log1p(x), logGamma(x + 1));
}

static Tensor multivariateLogGamma(const Tensor &self, int64_t dimension) {
  require(self.getDType() != DType::Bool, "expected numbers, got {}", self);
  require(dimension >= 1, "the dimension must be at least 1, got {}", dimension);
  requireReal(self);
  DType dtype = getFloatType(self.getDType());
  Tensor x = unsqueeze(self.to(dtype).to(DType::F64), -1) - iota(dimension).to(DType::F64) * 0.5;
  double constant = double(dimension) * double(dimension - 1) * std::log(pi) / 4;
  return (sum(logGamma(x), {self.getRank()}) + constant).to(dtype);
}

static Tensor digamma(const Tensor &x) {
  Tensor y = where(x < 0, 1 - x, x), steps = 1 / y;
  for (int step = 1; step < asymptoticArgument; ++step)
    steps = steps + 1 / (y + step);
  Tensor far = y + asymptoticArgument, inverse = 1 / far;
  Tensor series = 0.5 + inverse * sumBernoulliTerms(inverse, [](double n) { return n; });
  Tensor result = log(far) - inverse * series - steps, angle = getReducedAngle(x);
  return where(x < 0, where(equal(angle, 0), notANumber, result - pi / map(MapKind::Tan, {angle})),
               result);
}

/// Gives `base^(1 - s)`, which overflows and underflows no sooner than the sum does.
using Power = std::function<Tensor(const Tensor &base)>;

/// The sum of `(q + k)^-s` over all k from 0, for a positive `q`, by Euler and Maclaurin's formula.
static Tensor sumPowers(const Tensor &s, const Tensor &q, const Power &power) {
  Tensor bases = unsqueeze(q, 0) + getIndexAlong(concat({asymptoticArgument}, q.getSizes()), 0);
  Tensor far = q + asymptoticArgument, inverse = 1 / far, corrections = full({}, 0, DType::F64);
  for (int k = bernoulliNumbers.size(); k > 0; --k)
    corrections = (corrections * (s + (2 * k - 1)) * (s + 2 * k) * inverse * inverse +
                   bernoulliNumbers[k - 1]) *
                  (1.0 / ((2 * k - 1) * 2 * k));
  Tensor first = power(far);
  Tensor tail = first * (1 / (s - 1) + inverse * (0.5 + s * inverse * corrections));
  return sum(power(bases) / bases, {0}) + where(equal(first, 0), 0, tail);
}

/// The same for any `q`, which may be negative only if `s` is whole. The negative terms are the
/// difference of two further sums.
static Tensor sumSignedPowers(const Tensor &s, const Tensor &q, const Power &power) {
  Tensor fraction = q - floor(q), isNegative = q < 0;
  Tensor positive = sumPowers(s, where(isNegative, fraction, q), power);
  Tensor negative = sumPowers(s, floor(q) + 1 - q, power) - sumPowers(s, 1 - q, power);
  Tensor isEven = equal(floor(s * 0.5) * 2, s);
  return where((q <= 0) & equal(floor(q), q), infinity,
               where(isNegative, positive + where(isEven, negative, -negative), positive));
}

static Tensor zeta(const Tensor &s, const Tensor &q) {
  Tensor result = sumSignedPowers(s, q, [&](const Tensor &base) { return pow(base, 1 - s); });
  Tensor isComplexValued = (q < 0) & (floor(q) < q) & (floor(s) < s);
  return where(equal(s, 1), infinity, where((s < 1) | isComplexValued, notANumber, result));
}

static Tensor trigamma(const Tensor &x) {
  Tensor y = where(x < 0, 1 - x, x), inverse = 1 / (y + asymptoticArgument);
  Tensor series = 0.5 + inverse * sumBernoulliTerms(inverse, [](double) { return 1.0; });
  Tensor result = inverse * (1 + inverse * series);
  for (int step = asymptoticArgument - 1; step >= 0; --step)
    result = result + 1 / ((y + step) * (y + step));
  return where(equal(x, 0), infinity,
               where(x < 0, pow(pi / sin(getReducedAngle(x)), 2) - result, result));
}

static Tensor polygamma(int64_t order, const Tensor &self) {
  require(order >= 0, "the order must not be negative, got {}", order);
  if (order <= 1)
    return order == 0 ? unaryInDouble<digamma>(self) : unaryInDouble<trigamma>(self);
  requireReal(self);
  DType dtype = getFloatType(self.getDType());
  auto power = [&](const Tensor &base) {
    Tensor result = full({}, 1, DType::F64), factor = 1 / base;
    for (int64_t bits = order; bits; bits /= 2, factor = factor * factor)
      if (bits % 2)
        result = result * factor;
    return result;
  };
  double s = double(order) + 1;
  Tensor total = sumSignedPowers(full({}, s, DType::F64), self.to(dtype).to(DType::F64), power);
  return (total * (order % 2 ? std::tgamma(s) : -std::tgamma(s))).to(dtype);
}

template <>
void ops::registerFamily<"Gamma">(OpRegistry &ops) {
  ops.addPointwise("aten::lgamma(Tensor self) -> Tensor", unaryInDouble<logGamma>);
  ops.addPointwise("aten::mvlgamma(Tensor self, int p) -> Tensor", multivariateLogGamma);
  ops.addPointwise("aten::digamma(Tensor self) -> Tensor", unaryInDouble<digamma>);
  ops.addPointwise("aten::polygamma(int n, Tensor self) -> Tensor", polygamma);
  ops.add("aten::polygamma_(Tensor(a!) self, int n) -> Tensor(a!)",
          [](const Tensor &self, int64_t order) {
            requireFloat(self);
            self.write(polygamma(order, self));
            return self;
          });
  ops.addPointwise("aten::special_zeta(Tensor self, Tensor other) -> Tensor", binaryInDouble<zeta>);
  ops.addPointwise("aten::special_zeta.self_scalar(Scalar self, Tensor other) -> Tensor",
                   binaryInDouble<zeta>);
  ops.addPointwise("aten::special_zeta.other_scalar(Tensor self, Scalar other) -> Tensor",
                   binaryInDouble<zeta>);
}
