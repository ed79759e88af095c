/// Bessel's functions of the orders 0 and 1, and Airy's, which is made of those of the order 1/3.
#include "../Elementary.h"

#include <cmath>
#include <numbers>

using namespace rushlight;
using namespace rushlight::ops;
using std::numbers::pi;

/// From here on, Hankel's asymptotic series reach the precision of f64.
static constexpr double largeArgument = 25;

/// The coefficients of those series, in `1 / x`.
static std::vector<double> getHankelCoefficients(double order) {
  std::vector<double> coefficients = {1};
  for (int k = 1; k < 20; ++k)
    coefficients.push_back(coefficients.back() * (4 * order * order - (2 * k - 1) * (2 * k - 1)) /
                           (8 * k));
  return coefficients;
}

/// J and Y of a large `x`.
static TensorPair getWaves(double order, const Tensor &x) {
  std::vector<double> all = getHankelCoefficients(order), even, odd;
  for (size_t k = 0; k < all.size(); ++k)
    (k % 2 ? odd : even).push_back(all[k]);
  Tensor inverse = 1 / x, square = -inverse * inverse, amplitude = std::sqrt(2 / pi) / sqrt(x);
  Tensor p = evaluatePolynomial(square, even), q = inverse * evaluatePolynomial(square, odd);
  // Subtracting the phase from `x` would round.
  double phase = (order / 2 + 0.25) * pi;
  Tensor cosine = cos(x) * std::cos(phase) + sin(x) * std::sin(phase);
  Tensor sine = sin(x) * std::cos(phase) - cos(x) * std::sin(phase);
  return {amplitude * (p * cosine - q * sine), amplitude * (p * sine + q * cosine)};
}

/// A function that is `x^Order` times a smooth one of `x * x`, from 0 up to `end`.
template <int Order>
static Tensor approximateWithParity(const Tensor &x, double end,
                                    long double (*function)(long double)) {
  auto approximateUpTo = [&](double limit) {
    return approximate(x * x, 0, limit * limit, [&](long double square) {
      long double root = std::sqrt(square);
      return Order == 0 ? function(root) : function(root) / root;
    });
  };
  // A wide range would round a small square away.
  Tensor even =
      end > 5 ? where(abs(x) < 5, approximateUpTo(5), approximateUpTo(end)) : approximateUpTo(end);
  return Order == 0 ? even : x * even;
}

template <int Order>
static Tensor besselJ(const Tensor &x) {
  Tensor near = approximateWithParity<Order>(
      x, largeArgument, [](long double u) { return std::cyl_bessel_jl(Order, u); });
  Tensor far = std::get<0>(getWaves(Order, abs(x)));
  return where(abs(x) < largeArgument, near, Order == 0 ? far : where(x < 0, -far, far));
}

template <int Order>
static Tensor besselY(const Tensor &x) {
  Tensor regular = approximateWithParity<Order>(x, largeArgument, [](long double u) {
    return std::cyl_neumannl(Order, u) -
           2 / std::numbers::pi_v<long double> *
               (std::log(u) * std::cyl_bessel_jl(Order, u) - Order / u);
  });
  Tensor singular = log(x) * besselJ<Order>(x) - (Order == 0 ? Operand(0) : Operand(1 / x));
  return where(
      equal(x, 0), -infinity,
      where(x < largeArgument, regular + 2 / pi * singular, std::get<1>(getWaves(Order, x))));
}

/// The power series of I, whose terms are all positive.
template <int Order>
static Tensor sumSeriesOfI(const Tensor &x, int terms) {
  std::vector<double> coefficients = {Order == 0 ? 1 : 0.5};
  for (int k = 1; k < terms; ++k)
    coefficients.push_back(coefficients.back() / (4 * k * (k + Order)));
  Tensor even = evaluatePolynomial(x * x, coefficients);
  return Order == 0 ? even : x * even;
}

/// I, or with `IsScaled` its product with `exp(-abs(x))`.
template <int Order, bool IsScaled>
static Tensor besselI(const Tensor &x) {
  Tensor a = abs(x), near = sumSeriesOfI<Order>(x, 42);
  Tensor far =
      evaluatePolynomial(-1 / a, getHankelCoefficients(Order)) / (sqrt(a) * std::sqrt(2 * pi));
  if (Order == 1)
    far = where(x < 0, -far, far);
  if (IsScaled)
    return where(a < largeArgument, near * exp(-a), far);
  Tensor root = exp(a * 0.5);
  return where(a < largeArgument, near, root * far * root);
}

/// `K * exp(x)` from 2 on.
static Tensor getScaledK(long double order, const Tensor &x) {
  Tensor inverse = 1 / x;
  Tensor near = approximate(inverse, 1 / largeArgument, 0.5, [&](long double u) {
    return std::cyl_bessel_kl(order, 1 / u) * std::exp(1 / u) / std::sqrt(u);
  });
  Tensor far =
      std::sqrt(pi / 2) * evaluatePolynomial(inverse, getHankelCoefficients(double(order)));
  return where(x < largeArgument, near, far) / sqrt(x);
}

/// K, or with `IsScaled` its product with `exp(x)`.
template <int Order, bool IsScaled>
static Tensor besselK(const Tensor &x) {
  constexpr int sign = Order == 0 ? -1 : 1;
  Tensor regular = approximateWithParity<Order>(x, 2, [](long double u) {
    return std::cyl_bessel_kl(Order, u) - sign * std::log(u) * std::cyl_bessel_il(Order, u) -
           Order / u;
  });
  Tensor near = regular + sign * log(x) * sumSeriesOfI<Order>(x, 14), far = getScaledK(Order, x);
  if (Order == 1)
    near = near + 1 / x;
  return where(equal(x, 0), infinity,
               IsScaled ? where(x < 2, near * exp(x), far) : where(x < 2, near, far * exp(-x)));
}

static Tensor airy(const Tensor &x) {
  // Where the argument of the Bessel functions passes `largeArgument`, and 2.
  constexpr double low = -11.25, high = 2.1;
  constexpr long double third = 1.0L / 3, sqrt3 = std::numbers::sqrt3_v<long double>;
  Tensor near = approximate(x, low, high, [](long double u) {
    long double root = std::sqrt(std::abs(u)), zeta = 2 * third * std::abs(u) * root;
    if (u > 0)
      return root / sqrt3 * std::cyl_bessel_kl(third, zeta) / std::numbers::pi_v<long double>;
    return root / 2 * (std::cyl_bessel_jl(third, zeta) - std::cyl_neumannl(third, zeta) / sqrt3);
  });
  Tensor root = sqrt(abs(x)), zeta = abs(x) * root * (2.0 / 3);
  auto [j, y] = getWaves(double(third), zeta);
  Tensor decaying = root * getScaledK(third, zeta) * exp(-zeta) / (double(sqrt3) * pi);
  return where(x < low, root * 0.5 * (j - y / double(sqrt3)), where(x > high, decaying, near));
}

static Tensor sphericalBessel(const Tensor &x) {
  return where(equal(x, 0), 1, where(isInfinite(x), 0, sin(x) / x));
}

template <>
void ops::registerFamily<"Bessel">(OpRegistry &ops) {
  auto add = [&](std::string_view name, std::string_view operand,
                 Tensor (*function)(const Operand &)) {
    ops.addPointwise(format("aten::{}(Tensor {}) -> Tensor", name, operand), function);
  };
  add("special_bessel_j0", "self", unaryInDouble<besselJ<0>>);
  add("special_bessel_j1", "self", unaryInDouble<besselJ<1>>);
  add("special_bessel_y0", "self", unaryInDouble<besselY<0>>);
  add("special_bessel_y1", "self", unaryInDouble<besselY<1>>);
  add("i0", "self", unaryInDouble<besselI<0, false>>);
  add("special_i1", "self", unaryInDouble<besselI<1, false>>);
  add("special_i0e", "self", unaryInDouble<besselI<0, true>>);
  add("special_i1e", "self", unaryInDouble<besselI<1, true>>);
  add("special_modified_bessel_k0", "self", unaryInDouble<besselK<0, false>>);
  add("special_modified_bessel_k1", "self", unaryInDouble<besselK<1, false>>);
  add("special_scaled_modified_bessel_k0", "x", unaryInDouble<besselK<0, true>>);
  add("special_scaled_modified_bessel_k1", "x", unaryInDouble<besselK<1, true>>);
  add("special_spherical_bessel_j0", "x", unaryInDouble<sphericalBessel>);
  add("special_airy_ai", "x", unaryInDouble<airy>);
}
