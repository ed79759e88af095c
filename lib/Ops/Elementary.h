/// Real elementwise functions that several families of ops build on, and the means to approximate
/// further ones.
#pragma once

#include "rushlight/Ops/Define.h"

namespace rushlight::ops {

constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

Tensor sin(const Tensor &x);
Tensor cos(const Tensor &x);
Tensor expm1(const Tensor &x);
Tensor atan2(const Tensor &y, const Tensor &x);
Tensor roundEven(const Tensor &x);
Tensor isInfinite(const Tensor &x);
Tensor signBit(const Tensor &x);
Tensor copySign(const Tensor &magnitude, const Tensor &sign);
Tensor hypotenuse(const Tensor &x, const Tensor &y);
Tensor inverseSinh(const Tensor &x);
/// `log(exp(x) + exp(y))`, also of complex numbers.
Tensor logAddExp(const Tensor &x, const Tensor &y);

/// The bits of floats, as integers of the same width.
Tensor getBits(const Tensor &x);
/// The distance from 1 to the next number of a floating-point or complex dtype.
double getEpsilon(DType dtype);

/// The sum of `coefficients[k] * x^k`.
Tensor evaluatePolynomial(const Tensor &x, const std::vector<double> &coefficients);
/// A smooth function between `low` and `high`, to the precision of `x`. The compiler evaluates it
/// at Chebyshev's nodes, and the program evaluates the polynomial through those.
Tensor approximate(const Tensor &x, double low, double high,
                   const std::function<long double(long double)> &function);

/// Runs `Function` on real operands that are promoted, broadcast and widened to f64, and rounds
/// once. So one formula serves for all dtypes.
template <auto Function, typename... Operands>
Tensor inDoublePrecision(const Operands &...operands) {
  DType dtype = getFloatType(getPromotedType({operands...}));
  require(isFloat(dtype), "expected real numbers, got {}", dtype);
  Shape sizes;
  ((sizes = broadcastSizes(sizes, operands.getSizes())), ...);
  return Function(broadcastTo(operands.to(dtype).to(DType::F64), sizes)...).to(dtype);
}

template <auto Function>
constexpr auto unaryInDouble = inDoublePrecision<Function, Operand>;
template <auto Function>
constexpr auto binaryInDouble = inDoublePrecision<Function, Operand, Operand>;

} // namespace rushlight::ops
