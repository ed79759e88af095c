#include "Elementary.h"

#include <cmath>
#include <numbers>
#include <utility>

using namespace rushlight;
using namespace rushlight::ops;

Tensor ops::sin(const Tensor &x) { return applyFloat(MapKind::Sin, {x}); }
Tensor ops::cos(const Tensor &x) { return applyFloat(MapKind::Cos, {x}); }
Tensor ops::expm1(const Tensor &x) { return applyFloat(MapKind::Expm1, {x}); }
Tensor ops::atan2(const Tensor &y, const Tensor &x) { return applyFloat(MapKind::Atan2, {y, x}); }
Tensor ops::roundEven(const Tensor &x) { return apply(MapKind::RoundEven, {x}); }
Tensor ops::isInfinite(const Tensor &x) { return equal(abs(x), infinity); }
Tensor ops::hypotenuse(const Tensor &x, const Tensor &y) { return abs(makeComplex(x, y)); }

Tensor ops::getBits(const Tensor &x) {
  Tensor dense = x.copy();
  DType integer = isHalf(x.getDType())         ? DType::I16
                  : x.getDType() == DType::F32 ? DType::I32
                                               : DType::I64;
  return bitcast(dense, integer, dense.getSizes(), dense.getLayout());
}

double ops::getEpsilon(DType dtype) {
  DType real = getComponentType(dtype);
  return decodeFloat(encodeFloat(1, real) + 1, real) - 1;
}

Tensor ops::signBit(const Tensor &x) { return (isFloat(x.getDType()) ? getBits(x) : x) < 0; }

Tensor ops::copySign(const Tensor &magnitude, const Tensor &sign) {
  return where(signBit(sign), -abs(magnitude), abs(magnitude));
}

Tensor ops::inverseSinh(const Tensor &x) {
  Tensor a = abs(x);
  // Beyond 2^28, `a * a + 1` rounds to `a * a`.
  Tensor result =
      where(a > 0x1p28, log(a) + std::numbers::ln2, log1p(a + a * a / (1 + sqrt(1 + a * a))));
  return where(x < 0, -result, where(equal(x, 0), x, result));
}

Tensor ops::logAddExp(const Tensor &x, const Tensor &y) {
  // Equal infinities have no difference.
  if (!isComplex(x.getDType()))
    return maximum(x, y) + log1p(exp(where(equal(x, y), 0, -abs(x - y))));
  Tensor isLess = getParts(x).real < getParts(y).real;
  Tensor large = where(isLess, y, x), small = where(isLess, x, y);
  return where(isInfinite(getParts(large).real) & ~isNaN(small), large,
               large + log1p(exp(small - large)));
}

Tensor ops::evaluatePolynomial(const Tensor &x, const std::vector<double> &coefficients) {
  Tensor result = full({}, coefficients.back(), x.getDType());
  for (auto next = coefficients.rbegin() + 1; next != coefficients.rend(); ++next)
    result = result * x + *next;
  return result;
}

/// The coefficients of Chebyshev's polynomials, as far as they matter in `dtype`.
static std::vector<double> fitChebyshev(DType dtype, double low, double high,
                                        const std::function<long double(long double)> &function) {
  constexpr int nodeCount = 80;
  std::vector<long double> sums(nodeCount);
  long double largest = 0;
  for (int node = 0; node < nodeCount; ++node) {
    long double t = std::cos(std::numbers::pi_v<long double> * (node + 0.5L) / nodeCount);
    long double value = function(low + (t + 1) / 2 * high - (t + 1) / 2 * low);
    largest = std::max(largest, std::abs(value));
    long double current = 1, previous = t;
    for (long double &total : sums) {
      total += value * current * 2 / nodeCount;
      previous = std::exchange(current, 2 * t * current - previous);
    }
  }
  sums[0] /= 2;
  while (sums.size() > 1 && std::abs(sums.back()) < largest * getEpsilon(dtype) / 8)
    sums.pop_back();
  return {sums.begin(), sums.end()};
}

Tensor ops::approximate(const Tensor &x, double low, double high,
                        const std::function<long double(long double)> &function) {
  std::vector<double> coefficients = fitChebyshev(x.getDType(), low, high, function);
  // Clenshaw's recurrence.
  Tensor t = (x - (low + high) / 2) * (2 / (high - low)), twice = t + t;
  Tensor current = full({}, 0, x.getDType()), previous = current;
  for (size_t degree = coefficients.size() - 1; degree > 0; --degree)
    previous = std::exchange(current, twice * current + (coefficients[degree] - previous));
  return t * current + (coefficients[0] - previous);
}
