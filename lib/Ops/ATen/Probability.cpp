/// The distribution functions of the normal and the gamma distribution, and their relatives.
#include "Gamma.h"

#include <cmath>
#include <numbers>
#include <utility>

using namespace rushlight;
using namespace rushlight::ops;
using std::numbers::sqrt2;

Tensor ops::scaledErfcOfPositive(const Tensor &x) {
  Tensor t = 4 / (4 + x);
  return t * approximate(t, 0, 1, [](long double u) {
           long double y = 4 / u - 4, fraction = y;
           if (y < 4)
             return std::erfc(y) * std::exp(y * y) / u;
           for (int term = 100; term > 0; --term) // Laplace's continued fraction.
             fraction = y + term / 2.0L / fraction;
           return std::numbers::inv_sqrtpi_v<long double> / fraction / u;
         });
}

static Tensor scaledErfc(const Tensor &x) {
  Tensor result = scaledErfcOfPositive(abs(x));
  return where(x < 0, 2 * exp(x * x) - result, result);
}

/// The probability beyond `abs(x)`, times `exp(x * x / 2)`.
static Tensor getScaledTail(const Tensor &x) { return 0.5 * scaledErfcOfPositive(abs(x) / sqrt2); }

static Tensor normalCdf(const Tensor &x) {
  Tensor tail = getScaledTail(x) * exp(-0.5 * x * x);
  return where(x < 0, tail, 1 - tail);
}

static Tensor logNormalCdf(const Tensor &x) {
  Tensor scaled = getScaledTail(x), exponent = -0.5 * x * x;
  return where(x < 0, log(scaled) + exponent, log1p(-scaled * exp(exponent)));
}

/// `erfinv(y) / y` for the y whose `-log(1 - y * y)` is `depth`, by bisection.
static long double solveInverseErfRatio(long double depth) {
  long double y = std::sqrt(-std::expm1(-depth)), tail = std::exp(-depth) / (1 + y), x = 0;
  for (int bit = 4; bit > -72; --bit)
    if (long double next = x + std::ldexp(1.0L, bit);
        y < 0.5 ? std::erf(next) < y : std::erfc(next) > tail)
      x = next;
  return x / y;
}

/// `erfinv(y)`, given also `1 - y * y`, which the caller has without cancellation.
static Tensor invertErf(const Tensor &y, const Tensor &complement) {
  constexpr double knee = 6.25, deepest = 750;
  Tensor depth = -log(complement), root = sqrt(depth);
  Tensor tail = root * approximate(rsqrt(root), std::pow(deepest, -0.25), std::pow(knee, -0.25),
                                   [](long double u) {
                                     return solveInverseErfRatio(std::pow(u, -4)) * u * u;
                                   });
  Tensor ratio = where(depth < knee, approximate(depth, 0, knee, solveInverseErfRatio), tail);
  return y * where(equal(complement, 0), infinity, ratio);
}

/// Nothing cancels, so f32 needs no wider type, and gets shorter polynomials.
static Tensor inverseErf(const Tensor &self) {
  DType dtype = getFloatType(self.getDType());
  require(isFloat(dtype), "expected real numbers, got {}", dtype);
  Tensor y = widen(self.to(dtype));
  return invertErf(y, (1 - y) * (1 + y)).to(dtype);
}

static Tensor normalQuantile(const Tensor &p) {
  return sqrt2 * invertErf(2 * p - 1, 4 * p * (1 - p));
}

static Tensor entropy(const Tensor &x) {
  return where(x < 0, -infinity, where(equal(x, 0), 0, -x * log(x)));
}

/// How many terms the series and the continued fraction need where they converge most slowly.
static constexpr int gammaTerms = 64;

/// The lower incomplete gamma function over `x^a * exp(-x) / a`.
static Tensor sumLowerSeries(const Tensor &a, const Tensor &x) {
  Tensor total = full({}, 1, DType::F64);
  for (int term = gammaTerms; term > 0; --term)
    total = 1 + total * (x / (a + term));
  return total;
}

/// The upper one over `x^a * exp(-x)`, by Legendre's continued fraction.
static Tensor evaluateUpperFraction(const Tensor &a, const Tensor &x) {
  Tensor excess = x - a, fraction = excess + (2 * gammaTerms + 1);
  for (int term = gammaTerms; term > 0; --term)
    fraction = excess + (2 * term - 1) + term * ((a - term) / fraction);
  return 1 / fraction;
}

/// The regularised upper function of a small `x`, where one minus the lower would cancel.
static Tensor sumUpperSeries(const Tensor &a, const Tensor &x, const Tensor &logPower) {
  Tensor total = full({}, 0, DType::F64);
  for (int term = 22; term > 0; --term)
    total = (total + 1 / (a + term)) * x * (-1.0 / term);
  return -expm1(logPower) - exp(logPower) * a * total;
}

/// `mu - log1p(mu)`.
static Tensor subtractLog1p(const Tensor &mu) {
  std::vector<double> oddInverses;
  for (int odd = 3; odd < 26; odd += 2)
    oddInverses.push_back(1.0 / odd);
  Tensor r = mu / (2 + mu);
  return where(abs(mu) < 0.3, r * (mu - 2 * r * r * evaluatePolynomial(r * r, oddInverses)),
               mu - log1p(mu));
}

/// The power series of `eta / mu` in `eta`, where `eta * eta / 2` is `mu - log1p(mu)`.
static std::vector<double> getTemmeCoefficients(size_t count) {
  // Those of `mu` follow from `mu * mu' = eta * (1 + mu)`.
  std::vector<double> mu = {0, 1}, inverse = {1};
  for (size_t k = 2; k <= count; ++k) {
    double next = mu[k - 1], term = 0;
    for (size_t j = 2; j < k; ++j)
      next -= double(j) * mu[j] * mu[k + 1 - j];
    mu.push_back(next / double(k + 1));
    for (size_t j = 2; j <= k; ++j)
      term -= mu[j] * inverse[k - j];
    inverse.push_back(term);
  }
  return inverse;
}

/// The smaller of the two regularised functions for a large `a` and an `eta` up to 1, by Temme's
/// uniform expansion.
static Tensor expandAroundMean(const Tensor &a, const Tensor &eta) {
  constexpr int terms = 28;
  std::vector<double> coefficients = getTemmeCoefficients(terms + 2);
  Tensor inverse = 1 / a, total = full({}, 0, DType::F64), current = total, previous = total;
  for (int n = terms; n >= 0; --n) {
    previous = std::exchange(current, previous * inverse * (n + 2) + coefficients[n + 1]);
    total = total * eta + current;
  }
  Tensor correction =
      total / (1 + previous * inverse) / (sqrt(a) * std::sqrt(2 * std::numbers::pi));
  return exp(-0.5 * a * eta * eta) *
         (getScaledTail(eta * sqrt(a)) + where(eta < 0, -correction, correction));
}

/// The regularised incomplete gamma function: the share of the integral below `x`, or above it.
template <bool IsUpper>
static Tensor incompleteGamma(const Tensor &a, const Tensor &x) {
  Tensor eta = copySign(sqrt(2 * subtractLog1p((x - a) / a)), x - a);
  Tensor isNearMean = (a >= 20) & (abs(eta) <= 1), isAbove = x >= maximum(a, 1.5);
  Tensor logPower = a * log(x) - logFactorial(a);
  Tensor farTail =
      exp(logPower - x) * where(isAbove, a * evaluateUpperFraction(a, x), sumLowerSeries(a, x));
  // At these ends the other operand has no say, as in PyTorch, even if it is NaN.
  Tensor isAllBelow = equal(a, 0) | equal(x, infinity);
  Tensor isExtreme = isAllBelow | equal(x, 0) | equal(a, infinity) | ((a > 0x1p1000) & ~isNaN(x));
  Tensor tail = where(isNearMean, expandAroundMean(a, eta), where(isExtreme, 0, farTail));
  Tensor isUpperTail = isAbove | isAllBelow;
  Tensor result = IsUpper ? where(isUpperTail, tail, 1 - tail) : where(isUpperTail, 1 - tail, tail);
  if (IsUpper)
    result = where(~isAbove & ~isExtreme & (a < 1), sumUpperSeries(a, x, logPower), result);
  Tensor isUndefined =
      (a < 0) | (x < 0) | (equal(a, 0) & ~(x > 0)) | equal(minimum(a, x), infinity);
  return where(isUndefined, notANumber, result);
}

template <>
void ops::registerFamily<"Probability">(OpRegistry &ops) {
  ops.addPointwise("aten::erfinv(Tensor self) -> Tensor", inverseErf);
  ops.addPointwise("aten::special_erfcx(Tensor self) -> Tensor", unaryInDouble<scaledErfc>);
  ops.addPointwise("aten::special_ndtr(Tensor self) -> Tensor", unaryInDouble<normalCdf>);
  ops.addPointwise("aten::special_log_ndtr(Tensor self) -> Tensor", unaryInDouble<logNormalCdf>);
  ops.addPointwise("aten::special_ndtri(Tensor self) -> Tensor", unaryInDouble<normalQuantile>);
  ops.addPointwise("aten::special_entr(Tensor self) -> Tensor", unaryInDouble<entropy>);
  ops.addPointwise("aten::igamma(Tensor self, Tensor other) -> Tensor",
                   binaryInDouble<incompleteGamma<false>>);
  ops.addPointwise("aten::igammac(Tensor self, Tensor other) -> Tensor",
                   binaryInDouble<incompleteGamma<true>>);
}
