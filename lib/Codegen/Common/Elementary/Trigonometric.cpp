#include "Trigonometric.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::codegen;
namespace math = mlir::math;

Direction codegen::turn(Term quarters, Term rest, int precision) {
  Term square = rest * rest;
  auto sum = [&](int firstPower) {
    return sumSeries(square, M_PI_4 * M_PI_4, precision, [&](int degree) {
      return (degree % 2 ? -1 : 1) * getInverseFactorial(2 * degree + firstPower);
    });
  };
  Term cosine = sum(0), sine = rest * sum(1), bits = toBits(quarters), isOdd = hasBit(bits, 0);
  auto choose = [&](Term ifOdd, Term ifEven, int ahead) {
    Term result = where(isOdd, ifOdd, ifEven), isNegated = hasBit(addBits(bits, ahead), 1);
    return where(isNegated, -result, result);
  };
  return {choose(sine, cosine, 1), choose(cosine, sine, 0)};
}

Direction codegen::getDirection(Term steps, Term period, int precision) {
  double shift = getRoundingShift(steps);
  Term quarters = multiplyAdd(steps, 4.0 / period, shift), quadruple = steps * 4.0;
  Term rest = multiplyAdd(shift - quarters, period, quadruple);
  return turn(quarters, rest * (M_PI_2 / period), precision);
}

/// Takes whole quarter turns off in f64, as rotary tables reach angles in the hundreds of
/// thousands. Larger ones are left to the C library's `Op`.
template <typename Op>
static Term evaluateAtAngle(Term x, llvm::function_ref<Term(const Direction &)> choose) {
  Term isHuge = abs(x) > 1e6, rest = toDouble(where(isHuge, 0.0, x));
  double shift = getRoundingShift(rest);
  Term quarters = multiplyAdd(rest, M_2_PI, shift) - shift;
  // The first parts of the quarter turn have 33 bits, so their products with the count are exact.
  for (double part : {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69})
    rest = multiplyAdd(quarters, -part, rest);
  if (!x.isDouble()) {
    quarters = toSingle(quarters);
    rest = toSingle(rest);
  }
  Term result = choose(turn(quarters + getRoundingShift(x), rest, x.getPrecision()));
  return mendLanes(result, isHuge, x,
                   [&](const Values &angle) { return x.builder->make<Op>(angle[0]); });
}

Term codegen::sin(Term x) {
  return evaluateAtAngle<math::SinOp>(x, [](const Direction &at) { return at.sine; });
}

Term codegen::cos(Term x) {
  return evaluateAtAngle<math::CosOp>(x, [](const Direction &at) { return at.cosine; });
}

Term codegen::tan(Term x) {
  return evaluateAtAngle<math::TanOp>(x, [](const Direction &at) { return at.sine / at.cosine; });
}

/// Reflections bring the point within an eighth of a turn, and a rotation within a sixteenth, where
/// Taylor's series serves.
Term codegen::atan2(Term y, Term x) {
  constexpr double maxSlope = M_SQRT2 - 1;
  Term height = abs(y), width = abs(x), isSteep = height > width;
  Term lesser = where(isSteep, width, height), slope = lesser / where(isSteep, height, width);
  // Two infinities or two zeros have no quotient.
  slope = where(equal(height, width), 1.0, slope);
  slope = where(equal(height + width, 0.0), 0.0, slope);
  Term isRotated = slope > maxSlope, sum = slope + 1.0;
  slope = where(isRotated, (slope - 1.0) / sum, slope);
  Term series = sumSeries(slope * slope, maxSlope * maxSlope, x.getPrecision(),
                          [](int degree) { return (degree % 2 ? -1.0 : 1.0) / (2 * degree + 1); });
  Term angle = multiplyAdd(slope, series, where(isRotated, x.like(M_PI_4), 0.0));
  angle = where(isSteep, M_PI_2 - angle, angle);
  Term isLeft = hasBit(toBits(x), x.isDouble() ? 63 : 31);
  return copySign(where(isLeft, M_PI - angle, angle), y);
}

/// The other leg of a right triangle whose hypotenuse is 1.
static Term getOtherLeg(Term leg) {
  Term difference = 1.0 - leg;
  return sqrt(difference * (1.0 + leg));
}

Term codegen::asin(Term x) { return atan2(x, getOtherLeg(x)); }
Term codegen::acos(Term x) { return atan2(getOtherLeg(x), x); }
