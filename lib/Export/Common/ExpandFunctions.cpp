#include "ExpandFunctions.h"

#include "Term.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Support/Error.h"

#include <cmath>
#include <limits>
#include <numbers>

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using enum MapKind;
using std::numbers::pi;
using Precise = long double;

static constexpr double infinity = std::numeric_limits<double>::infinity();

/// Of the significand.
static int countDigits(const Term &x) { return x.getDType() == DType::F64 ? 53 : 24; }

/// The coefficients, lowest first, of a polynomial that is within `error` of `function` from -1 to
/// 1. It is the start of the function's Chebyshev series.
static std::vector<Precise> fit(llvm::function_ref<Precise(Precise)> function, Precise error) {
  constexpr size_t count = 48;
  std::vector<Precise> sum(count), current(count + 1), previous(count + 1);
  current[0] = previous[1] = 1;
  size_t degree = 0;
  for (; degree < count; ++degree) {
    Precise weight = 0;
    for (size_t node = 0; node < count; ++node) {
      Precise angle = std::numbers::pi_v<Precise> * (Precise(node) + 0.5L) / count;
      weight += function(std::cos(angle)) * std::cos(Precise(degree) * angle) / count;
    }
    weight *= degree ? 2 : 1;
    if (std::abs(weight) < error)
      break;
    for (size_t power = 0; power <= degree; ++power)
      sum[power] += weight * current[power];
    for (size_t power = 0; power <= count; ++power)
      previous[power] = (power ? 2 * current[power - 1] : 0) - previous[power];
    std::swap(previous, current);
  }
  sum.resize(degree);
  return sum;
}

/// `function(x)`, for a smooth function of about 1, and `x` from `least` to `greatest`.
static Term approximate(const Term &x, double least, double greatest,
                        Precise (*function)(Precise)) {
  // The very numbers by which the program moves `x`, so that their rounding does not show.
  auto round = [&](double number) {
    return decodeFloat(encodeFloat(number, x.getDType()), x.getDType());
  };
  double middle = round((least + greatest) / 2), scale = round(2 / (greatest - least));
  std::vector<Precise> coefficients = fit([&](Precise t) { return function(t / scale + middle); },
                                          std::ldexp(1, -countDigits(x) - 2));
  Term t = (x - middle) * scale, sum = x.like(double(coefficients.back()));
  for (Precise coefficient : llvm::drop_begin(llvm::reverse(coefficients)))
    sum = sum * t + double(coefficient);
  return sum;
}

static Term roundToEven(const Term &x) {
  Term below = floor(x), rest = x - below, isOdd = floor(below * 0.5) < below * 0.5;
  return ((rest > 0.5) | (equal(rest, 0.5) & isOdd)).select(x.apply(Ceil), below);
}

static Term expMinusOne(const Term &x) {
  Term near = x * approximate(x, -0.7, 0.7, [](Precise t) { return std::expm1(t) / t; });
  return (abs(x) < 0.7).select(near, x.apply(Exp) - 1);
}

/// The factor makes up for the rounding of the sum.
static Term logOfOnePlus(const Term &x) {
  Term sum = x + 1;
  return (equal(sum, 1) | equal(x, infinity)).select(x, sum.apply(Log) * (x / (sum - 1)));
}

/// A result that is all but whole becomes so, as powers of 2 must have exact logarithms.
static Term binaryLog(const Term &x) {
  Term result = x.apply(Log) * std::numbers::log2e, whole = floor(result + 0.5);
  return (abs(result - whole) < abs(whole) * std::ldexp(1, 2 - countDigits(x)))
      .select(whole, result);
}

static Term findAngle(const Term &y, const Term &x) {
  Term less = minimum(abs(x), abs(y)), more = maximum(abs(x), abs(y));
  Term ratio = equal(more, 0).select(0, equal(less, more).select(1, less / more));
  Term angle = ratio * approximate(ratio * ratio, 0, 1, [](Precise square) {
                 return std::atan(std::sqrt(square)) / std::sqrt(square);
               });
  angle = (abs(y) > abs(x)).select(pi / 2 - angle, angle);
  angle = hasMinusSign(x).select(pi - angle, angle);
  return hasMinusSign(y).select(-angle, angle);
}

/// Half of `exp(x)`, which may be finite where `exp(x)` is not.
static Term halveExp(const Term &x) {
  Term root = (x * 0.5).apply(Exp);
  return root * 0.5 * root;
}

static Term hyperbolicSine(const Term &x) {
  Term near = x * approximate(x * x, 0, 1, [](Precise square) {
                return std::sinh(std::sqrt(square)) / std::sqrt(square);
              });
  return (abs(x) < 1).select(near, halveExp(x) - halveExp(-x));
}

static Term errorFunction(const Term &x) {
  Term near = x * approximate(x * x, 0, 1, [](Precise square) {
                return std::erf(std::sqrt(square)) / std::sqrt(square);
              });
  // From 6 on, the result rounds to 1.
  Term size = minimum(abs(x), 6);
  Term tail = approximate(1 / (size + 2), 1. / 8, 1. / 3, [](Precise inverse) {
    Precise t = 1 / inverse - 2;
    return std::erfc(t) * std::exp(t * t);
  });
  Term far = 1 - (-size * size).apply(Exp) * tail;
  return (size < 1).select(near, (x < 0).select(-far, far));
}

/// The upper and the lower half of the digits, by Veltkamp's method.
static std::array<Term, 2> split(const Term &x) {
  Term scaled = x * (std::ldexp(1, (countDigits(x) + 1) / 2) + 1), upper = scaled - (scaled - x);
  return {upper, x - upper};
}

/// For positive operands, and a quotient that the dtype holds with bits to spare. What the rounding
/// of the product loses is found by Dekker's method.
static Term reduceModulo(const Term &x, const Term &y) {
  Term count = floor(x / y + 0.5), product = count * y;
  auto [a, b] = split(count);
  auto [c, d] = split(y);
  Term lost = a * c - product + a * d + b * c + b * d;
  Term rest = x - product - equal(lost, lost).select(lost, 0);
  return (x < y).select(x, (rest < 0).select(rest + y, rest));
}

static Term findRemainder(const Term &x, const Term &y) {
  Term rest = reduceModulo(abs(x), abs(y) * std::ldexp(1, countDigits(x) - 4));
  rest = reduceModulo(rest, abs(y));
  return hasMinusSign(x).select(-rest, rest);
}

static Term expand(MapKind kind, const Term &x, const Term &y, llvm::ArrayRef<MapKind> lacking) {
  auto getAngle = [&](const Term &sine, const Term &cosine) {
    return llvm::is_contained(lacking, Atan2) ? findAngle(sine, cosine)
                                              : Term::apply(Atan2, sine, cosine);
  };
  auto getOtherSide = [&] { return ((1 - x) * (1 + x)).apply(Sqrt); };
  // clang-format off
  switch (kind) {
  case Trunc:     return (x < 0).select(x.apply(Ceil), floor(x));
  case RoundEven: return roundToEven(x);
  case Expm1:     return expMinusOne(x);
  case Log1p:     return logOfOnePlus(x);
  case Log2:      return binaryLog(x);
  case Tan:       return x.apply(Sin) / x.apply(Cos);
  case Asin:      return getAngle(x, getOtherSide());
  case Acos:      return getAngle(getOtherSide(), x);
  case Atan:      return getAngle(x, x.like(1));
  case Atan2:     return getAngle(x, y);
  case Sinh:      return hyperbolicSine(x);
  case Cosh:      return halveExp(x) + halveExp(-x);
  case Erf:       return errorFunction(x);
  default:        RUSHLIGHT_ASSERT(kind == Rem);
                  return findRemainder(x, y);
  }
  // clang-format on
}

std::unique_ptr<mlir::Pass> exporter::createExpandFunctionsPass(std::vector<MapKind> lacking) {
  return makePass("rushlight-expand-functions", "Spell out the functions that an export lacks",
                  [lacking = std::move(lacking)](mlir::ModuleOp module) {
                    module.walk([&](MapOp op) {
                      if (!isFloat(getDType(op)) || !llvm::is_contained(lacking, op.getKind()))
                        return;
                      PrimitiveBuilder b(op);
                      mlir::Value result = expand(op.getKind(), {b, op.getInputs().front()},
                                                  {b, op.getInputs().back()}, lacking);
                      op.replaceAllUsesWith(result);
                      op.erase();
                    });
                  });
}
