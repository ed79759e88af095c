/// The square root and the inverse functions follow Kahan, "Branch cuts for complex elementary
/// functions". All work on parts in f64.
#include "Complex.h"

#include "Elementary.h"

#include <numbers>

using namespace rushlight;
using namespace rushlight::ops;

using ComplexFunction = Parts (*)(const Parts &);

static Parts choose(const Tensor &condition, const Parts &ifTrue, const Parts &ifFalse) {
  return {where(condition, ifTrue.real, ifFalse.real), where(condition, ifTrue.imag, ifFalse.imag)};
}

static Tensor hasInfinity(const Parts &z) { return isInfinite(z.real) | isInfinite(z.imag); }

/// `-i f(i z)`, which turns a hyperbolic function into a circular one, and the other way round.
template <ComplexFunction Other>
static Parts turned(const Parts &z) {
  auto [real, imag] = Other({-z.imag, z.real});
  return {imag, -real};
}

/// A product in which a zero beats an infinity and a NaN.
static Tensor multiplyKeepingZero(const Tensor &lhs, const Tensor &rhs) {
  Tensor product = lhs * rhs;
  return where(isNaN(product) & (equal(lhs, 0) | equal(rhs, 0)), 0, product);
}

static Parts exponential(const Parts &z) {
  const auto &[x, y] = z;
  // Two factors, as the magnitude may overflow where neither part does.
  Tensor root = exp(x * 0.5), cosine = root * cos(y) * root, sine = root * sin(y) * root;
  Tensor vanishes = equal(x, -infinity);
  return {where(vanishes, 0, where(equal(x, infinity) & isNaN(cosine), x, cosine)),
          where(equal(y, 0), y, where(vanishes, 0, sine))};
}

static Parts exponentialLessOne(const Parts &z) {
  auto [real, imag] = exponential(z);
  Tensor halfSine = sin(z.imag * 0.5);
  return {where(abs(z.real) < 1, expm1(z.real) * cos(z.imag) - 2 * halfSine * halfSine, real - 1),
          imag};
}

static Parts logarithm(const Parts &z) {
  Tensor a = maximum(abs(z.real), abs(z.imag)), b = minimum(abs(z.real), abs(z.imag));
  Tensor isNearOne = (a > 0.5) & (a < 2), ratio = where(equal(a, 0), 0, b / a);
  Tensor real = 0.5 * log1p(where(isNearOne, (a - 1) * (a + 1) + b * b, ratio * ratio)) +
                where(isNearOne, 0, log(a));
  return {where(hasInfinity(z), infinity, real), atan2(z.imag, z.real)};
}

static Parts binaryLogarithm(const Parts &z) {
  auto [real, imag] = logarithm(z);
  return {real * std::numbers::log2e, imag * std::numbers::log2e};
}

static Parts logarithmOfOnePlus(const Parts &z) {
  const auto &[x, y] = z;
  auto [real, imag] = logarithm({1 + x, y});
  return {where(maximum(abs(x), abs(y)) < 0.5, 0.5 * log1p(x * (2 + x) + y * y), real), imag};
}

static Parts squareRoot(const Parts &z) {
  const auto &[x, y] = z;
  // Scaled, so that the sum neither overflows nor is subnormal.
  Tensor root =
      where(maximum(abs(x), abs(y)) > 1, 0.5, full({}, 0x1p30, DType::F32)).to(DType::F64);
  Tensor a = abs(x) * (root * root), b = y * (root * root);
  Tensor large = where(isInfinite(y), infinity, sqrt((a + hypotenuse(a, b)) * 0.5) / root);
  Tensor small = where(isInfinite(y), infinity, where(equal(large, 0), 0, abs(y) / (2 * large)));
  return {where(x < 0, small, large), copySign(where(x < 0, large, small), y)};
}

/// `(f(x) * cos(y), g(x) * sin(y))`, where one of the two is sinh and the other cosh.
template <MapKind First, MapKind Second>
static Parts hyperbolic(const Parts &z) {
  const auto &[x, y] = z;
  Tensor real = multiplyKeepingZero(map(First, {x}), cos(y));
  return {where(isInfinite(x) & isNaN(real), infinity, real),
          multiplyKeepingZero(map(Second, {x}), sin(y))};
}

static constexpr ComplexFunction hyperbolicSine = hyperbolic<MapKind::Sinh, MapKind::Cosh>;
static constexpr ComplexFunction hyperbolicCosine = hyperbolic<MapKind::Cosh, MapKind::Sinh>;

static Parts cosine(const Parts &z) { return hyperbolicCosine({-z.imag, z.real}); }

static Parts hyperbolicTangent(const Parts &z) {
  const auto &[x, y] = z;
  Tensor s = map(MapKind::Sinh, {x}), c = cos(y), divisor = s * s + c * c;
  Tensor imag = where(isInfinite(x), 0, sin(y) * c / divisor);
  return {where((abs(x) > 22) & (isInfinite(x) | ~isNaN(c)), tanh(x),
                where(equal(x, 0), x, s * map(MapKind::Cosh, {x}) / divisor)),
          where(equal(y, 0), y, imag)};
}

/// The imaginary part of `asin(z)`, from the roots of `1 - z` and `1 + z`.
static Tensor getHeight(const Parts &z, const Parts &below, const Parts &above) {
  Tensor height = inverseSinh(below.real * above.imag - below.imag * above.real);
  return copySign(where(hasInfinity(z), infinity, height), z.imag);
}

static Parts inverseSine(const Parts &z) {
  const auto &[x, y] = z;
  Parts below = squareRoot({1 - x, -y}), above = squareRoot({1 + x, y});
  Tensor width = where(hasInfinity(z), abs(y), below.real * above.real - below.imag * above.imag);
  return {where(equal(x, 0), x, atan2(x, width)), getHeight(z, below, above)};
}

static Parts inverseCosine(const Parts &z) {
  const auto &[x, y] = z;
  Parts below = squareRoot({1 - x, -y}), above = squareRoot({1 + x, y});
  Tensor real = where(hasInfinity(z), atan2(abs(y), x), 2 * atan2(below.real, above.real));
  return {where(equal(x, 0), std::numbers::pi / 2, real), -getHeight(z, below, above)};
}

static Parts inverseHyperbolicCosine(const Parts &z) {
  auto [real, imag] = inverseCosine(z);
  return {abs(imag), copySign(real, z.imag)};
}

static Parts inverseHyperbolicTangent(const Parts &z) {
  const auto &[x, y] = z;
  Tensor a = abs(x), distance = hypotenuse(1 - a, y);
  // The square of the distance from the pole may underflow.
  Tensor real = where(distance < 0x1p-100, 0.5 * (std::numbers::ln2 - log(distance)),
                      0.25 * log1p(4 * (a / distance / distance)));
  Tensor imag = 0.5 * atan2(2 * y, (1 - a) * (1 + a) - y * y);
  Tensor rightAngle = copySign(full({}, std::numbers::pi / 2, DType::F64), y);
  return {copySign(where(hasInfinity(z) | equal(x, 0), 0, real), x),
          where((distance > 0x1p500) & ~isNaN(y), rightAngle, imag)};
}

static ComplexFunction findFunction(MapKind kind) {
  static constexpr std::pair<MapKind, ComplexFunction> functions[] = {
      {MapKind::Sqrt, squareRoot},
      {MapKind::Exp, exponential},
      {MapKind::Expm1, exponentialLessOne},
      {MapKind::Log, logarithm},
      {MapKind::Log1p, logarithmOfOnePlus},
      {MapKind::Log2, binaryLogarithm},
      {MapKind::Sin, turned<hyperbolicSine>},
      {MapKind::Cos, cosine},
      {MapKind::Tan, turned<hyperbolicTangent>},
      {MapKind::Asin, inverseSine},
      {MapKind::Acos, inverseCosine},
      {MapKind::Atan, turned<inverseHyperbolicTangent>},
      {MapKind::Sinh, hyperbolicSine},
      {MapKind::Cosh, hyperbolicCosine},
      {MapKind::Tanh, hyperbolicTangent},
  };
  const auto *found =
      std::ranges::find(functions, kind, &std::pair<MapKind, ComplexFunction>::first);
  return found == std::end(functions) ? nullptr : found->second;
}

static Parts getWideParts(const Tensor &z) { return getParts(z.to(DType::C128)); }

static Tensor roundParts(const Parts &z, DType dtype) {
  return makeComplex(z.real, z.imag).to(dtype);
}

static Parts power(const Parts &base, const Parts &exponent) {
  Parts a = logarithm(base);
  const Parts &b = exponent;
  Parts result =
      exponential({a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real});
  Tensor zero = full({}, 0, DType::F64);
  return choose(equal(b.real, 0) & equal(b.imag, 0), {zero + 1, zero}, result);
}

OptionalTensor ops::applyToComplex(DType dtype, MapKind kind, const std::vector<Tensor> &operands) {
  if (kind == MapKind::Pow) {
    std::vector<Tensor> both = broadcastAll({operands[0].to(dtype), operands[1].to(dtype)});
    return roundParts(power(getWideParts(both[0]), getWideParts(both[1])), dtype);
  }
  // Rotary embeddings take this one, and single precision is enough for it.
  if (kind == MapKind::Exp)
    return roundParts(exponential(getParts(widen(operands[0]))), dtype);
  ComplexFunction function = findFunction(kind);
  return function ? OptionalTensor(roundParts(function(getWideParts(operands[0])), dtype))
                  : std::nullopt;
}

Tensor ops::complexInverseSinh(const Tensor &z) {
  return roundParts(turned<inverseSine>(getWideParts(z)), z.getDType());
}

Tensor ops::complexInverseCosh(const Tensor &z) {
  return roundParts(inverseHyperbolicCosine(getWideParts(z)), z.getDType());
}

Tensor ops::complexInverseTanh(const Tensor &z) {
  return roundParts(inverseHyperbolicTangent(getWideParts(z)), z.getDType());
}

Tensor ops::conjugate(const Tensor &z) {
  auto [real, imag] = getParts(z);
  return isComplex(z.getDType()) ? makeComplex(real, -imag) : z;
}

Tensor ops::squareMagnitude(const Tensor &z) {
  auto [real, imag] = getParts(z);
  return isComplex(z.getDType()) ? real * real + imag * imag : z * z;
}

Tensor ops::scaleParts(const Tensor &z, const Tensor &factor) {
  auto [real, imag] = getParts(z);
  return isComplex(z.getDType()) ? makeComplex(real * factor, imag * factor) : z * factor;
}

Tensor ops::getPhase(const Tensor &z, double atZero) {
  return where(equal(z, 0), atZero, z / abs(z));
}
