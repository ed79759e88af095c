/// Elementwise functions of the bits of floats, and of the divisors of integers.
#include "../Elementary.h"

#include "rushlight/Ops/Loops.h"

using namespace rushlight;
using namespace rushlight::ops;

static Tensor fromBits(const Tensor &bits, DType dtype) {
  return Tensor::fromNode(getGraph().bitcast(bits.read(), dtype, bits.getSizes()));
}

static Tensor nextAfter(const Tensor &self, const Tensor &other) {
  DType dtype = getPromotedType({self, other});
  Tensors both = broadcastAll({self.to(dtype), other.to(dtype)});
  const Tensor &x = both[0], &goal = both[1];
  requireFloat(x);
  // A zero takes the sign of the goal, and then grows like any other number.
  Tensor bits = getBits(where(equal(x, 0), copySign(x, goal), x));
  Tensor grows = equal(x, 0) | equal(x > 0, goal > x);
  Tensor next = fromBits(where(grows, bits + 1, bits - 1), dtype);
  return where(isNaN(x), x, where(isNaN(goal) | equal(x, goal), goal, next));
}

static TensorPair splitExponent(const Tensor &self) {
  constexpr int64_t fractionBits = 52, exponentMask = int64_t(0x7ff) << fractionBits, ofHalf = 1022;
  requireFloat(self);
  Tensor x = self.to(DType::F64), isSmall = abs(x) < 0x1p-1000;
  Tensor bits = getBits(where(isSmall, x * 0x1p64, x)),
         isPlain = (abs(x) > 0) & (abs(x) < infinity);
  Tensor fraction = fromBits((bits & ~exponentMask) | (ofHalf << fractionBits), DType::F64);
  Tensor exponent =
      apply(MapKind::ShiftRight, {bits & exponentMask, Operand(fractionBits)}) - ofHalf;
  return {where(isPlain, fraction, x).to(self.getDType()),
          where(isPlain, where(isSmall, exponent - 64, exponent), 0).to(DType::I32)};
}

/// By Euclid's algorithm.
static Tensor greatestCommonDivisor(const Tensor &self, const Tensor &other) {
  constexpr int64_t maxSteps = 96; // Fibonacci's numbers take the most, and 2^63 has 92 below it.
  DType dtype = getPromotedType({self, other});
  require(isInteger(dtype), "expected integers, got {}", dtype);
  return runWhile(
      maxSteps, broadcastAll({abs(self.to(dtype)), abs(other.to(dtype))}),
      [](const Tensors &pair) {
        return amax(pair[0].to(DType::Bool), getAxisRange(pair[0].getRank()));
      },
      [](SymInt, const Tensors &pair) -> Tensors {
        return {map(MapKind::Rem, {pair[1], pair[0]}), where(equal(pair[0], 0), pair[1], pair[0])};
      })[1];
}

static Tensor leastCommonMultiple(const Tensor &self, const Tensor &other) {
  Tensor divisor = greatestCommonDivisor(self, other);
  DType dtype = divisor.getDType();
  // C++ computes with narrower integers as i32, and so does PyTorch.
  DType wide = promoteTypes(dtype, DType::I32);
  Tensor quotient = map(MapKind::Div, {self.to(dtype).to(wide), divisor.to(wide)});
  return abs(quotient * other.to(dtype).to(wide)).to(dtype);
}

template <>
void ops::registerFamily<"Bits">(OpRegistry &ops) {
  ops.addPointwise("aten::nextafter(Tensor self, Tensor other) -> Tensor", nextAfter);
  ops.addPointwise("aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)",
                   splitExponent);
  ops.addPointwise("aten::gcd(Tensor self, Tensor other) -> Tensor", greatestCommonDivisor);
  ops.addPointwise("aten::lcm(Tensor self, Tensor other) -> Tensor", leastCommonMultiple);
}
