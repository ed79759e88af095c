#include "Elementary.h"

#include "Arithmetic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace mlir::arith;
namespace math = mlir::math;
using mlir::Value;

static Value compare(CodeBuilder &b, CmpFPredicate predicate, Value x, double number) {
  return b.make<CmpFOp>(predicate, x, b.constant(x.getType(), number));
}

static Value multiplyAdd(CodeBuilder &b, Value x, Value factor, double addend) {
  return b.make<math::FmaOp>(x, factor, b.constant(x.getType(), addend));
}

/// The coefficients start with that of the highest power.
static Value evaluatePolynomial(CodeBuilder &b, Value x, llvm::ArrayRef<double> coefficients) {
  Value sum = b.constant(x.getType(), coefficients.front());
  for (double coefficient : coefficients.drop_front())
    sum = multiplyAdd(b, sum, x, coefficient);
  return sum;
}

/// As 2^n * e^r, with a minimax fit for the second factor. A result near or below the least normal
/// number is rounded as an integer, which is its bits: a product that underflows takes a CPU a
/// hundred times as long, and every masked score of a softmax would make one.
static Value emitExp(CodeBuilder &b, Value x) {
  auto number = [&](double value) { return b.constant(x.getType(), value); };
  mlir::Type integers = b.getTypeLike(x, b.getI32Type());
  // Beyond these bounds the result is 0 or infinite. A NaN passes both.
  x = b.select(compare(b, CmpFPredicate::OLT, x, -104), number(-104), x);
  x = b.select(compare(b, CmpFPredicate::OGT, x, 89), number(89), x);
  // Adding this rounds to n, and leaves in the low bits the exponent field of 2^(n - 1). That of
  // 2^n would overflow before the result does.
  constexpr double shift = 0x1.8p23 + 126;
  Value shifted = multiplyAdd(b, x, number(M_LOG2E), shift);
  Value n = b.make<SubFOp>(shifted, number(shift)), rest = x;
  // The first part of ln 2 has 9 bits, so its product with n is exact.
  for (double part : {0.693359375, M_LN2 - 0.693359375})
    rest = b.make<math::FmaOp>(n, number(-part), rest);
  Value twice = evaluatePolynomial(
      b, rest, {0.00276291207, 0.0167374704, 0.083336778, 0.333330423, 0.999999881, 2, 2});

  Value isTiny = compare(b, CmpFPredicate::OLT, x, -86.9);
  Value field = b.make<BitcastOp>(integers, shifted);
  field = b.select(isTiny, b.make<AddIOp>(field, b.integer(integers, 149)), field);
  Value power = b.make<BitcastOp>(x.getType(), b.make<ShLIOp>(field, b.integer(integers, 23)));
  Value result = b.make<MulFOp>(twice, power);
  Value tinyBits = b.make<FPToSIOp>(integers, b.make<AddFOp>(result, number(0.5)));
  return b.select(isTiny, b.make<BitcastOp>(x.getType(), tinyBits), result);
}

/// MLIR's polynomial takes subnormal numbers for the least normal one, so they are scaled up first.
static Value emitLog(CodeBuilder &b, Value x) {
  auto number = [&](double value) { return b.constant(x.getType(), value); };
  Value isTiny = compare(b, CmpFPredicate::OLT, x, 0x1p-126);
  Value log = b.make<math::LogOp>(b.select(isTiny, b.make<MulFOp>(x, number(0x1p24)), x));
  return b.select(isTiny, b.make<SubFOp>(log, number(24 * M_LN2)), log);
}

/// The quotient makes up for the rounding of 1 + x.
static Value emitLog1p(CodeBuilder &b, Value x) {
  Value one = b.constant(x.getType(), 1), sum = b.make<AddFOp>(x, one);
  Value log = b.make<MulFOp>(b.make<math::LogOp>(sum), b.make<DivFOp>(x, b.make<SubFOp>(sum, one)));
  Value isItself = b.make<OrIOp>(compare(b, CmpFPredicate::OEQ, sum, 1),
                                 compare(b, CmpFPredicate::OEQ, sum, INFINITY));
  return b.select(isItself, x, log);
}

/// Near 0, where subtracting would cancel, it is Taylor's series.
static Value emitExpm1(CodeBuilder &b, Value x) {
  Value series = evaluatePolynomial(
      b, x, {1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1});
  return b.select(compare(b, CmpFPredicate::OLT, b.make<math::AbsFOp>(x), 0.5),
                  b.make<MulFOp>(x, series),
                  b.make<SubFOp>(emitExp(b, x), b.constant(x.getType(), 1)));
}

/// The ratio is a minimax fit of erf(x) / x, by relative error, up to where erf rounds to 1.
static Value emitErf(CodeBuilder &b, Value x) {
  Value square = b.make<MulFOp>(x, x);
  Value above = evaluatePolynomial(
      b, square,
      {2.05008678e-06, 0.000284883223, 0.00376563193, 0.0527487695, 0.190406799, 1.12837911});
  Value below = evaluatePolynomial(
      b, square, {3.80917372e-05, 0.00116253947, 0.0149692465, 0.114109248, 0.502076387, 1});
  Value ratio = b.make<DivFOp>(b.make<MulFOp>(x, above), below);
  Value isSaturated = b.make<OrIOp>(compare(b, CmpFPredicate::OGT, square, 3.92 * 3.92),
                                    compare(b, CmpFPredicate::OGT, b.make<math::AbsFOp>(ratio), 1));
  return b.select(isSaturated, b.make<math::CopySignOp>(b.constant(x.getType(), 1), x), ratio);
}

/// Takes whole quarter turns off in f64, as rotary tables reach angles in the hundreds of
/// thousands, and then sums Taylor's series.
static Value emitSineOrCosine(CodeBuilder &b, Value x, bool isCosine) {
  // The first part of the quarter turn has 33 bits, so its products with 20-bit counts are exact.
  constexpr double quarterHigh = 0x1.921fb544p+0, quarterLow = 0x1.0b4611a626331p-34,
                   mostAngle = 1e6;
  Value isModerate = compare(b, CmpFPredicate::OLT, b.make<math::AbsFOp>(x), mostAngle);
  Value wide =
      emitCast(b, b.select(isModerate, x, b.constant(x.getType(), 0)), DType::F32, DType::F64);
  auto number = [&](double value) { return b.constant(wide.getType(), value); };
  // Adding this rounds to a whole number.
  constexpr double shift = 0x1.8p52;
  Value quarters = b.make<SubFOp>(multiplyAdd(b, wide, number(M_2_PI), shift), number(shift));
  for (double part : {quarterHigh, quarterLow})
    wide = b.make<SubFOp>(wide, b.make<MulFOp>(quarters, number(part)));
  Value rest = emitCast(b, wide, DType::F64, DType::F32), square = b.make<MulFOp>(rest, rest);
  Value sine = b.make<MulFOp>(
      rest, evaluatePolynomial(b, square, {1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1}));
  Value cosine =
      evaluatePolynomial(b, square, {-1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -0.5, 1});

  mlir::Type integers = b.getTypeLike(x, b.getI32Type());
  Value quadrant =
      b.make<AddIOp>(b.make<FPToSIOp>(integers, quarters), b.integer(integers, isCosine));
  auto hasBit = [&](int64_t bit) {
    return b.make<CmpIOp>(CmpIPredicate::ne, b.make<AndIOp>(quadrant, b.integer(integers, bit)),
                          b.integer(integers, 0));
  };
  Value result = b.select(hasBit(1), cosine, sine);
  result = b.select(hasBit(2), b.make<NegFOp>(result), result);

  Value areAllModerate = emitCombineLanes(b, Combiner::Min, DType::Bool, isModerate);
  SymInt needsLibrary = 1 - b.name(emitCast(b, areAllModerate, DType::Bool, DType::I64), 1);
  return b.loop(needsLibrary, {result}, [&](SymInt, const Values &) -> Values {
    return {
        b.select(isModerate, result, isCosine ? b.make<math::CosOp>(x) : b.make<math::SinOp>(x))};
  })[0];
}

Value codegen::emitElementary(CodeBuilder &builder, MapKind kind, Value x) {
  // clang-format off
  switch (kind) {
  case MapKind::Exp:   return emitExp(builder, x);
  case MapKind::Log:   return emitLog(builder, x);
  case MapKind::Log1p: return emitLog1p(builder, x);
  case MapKind::Expm1: return emitExpm1(builder, x);
  case MapKind::Erf:   return emitErf(builder, x);
  case MapKind::Sin:
  case MapKind::Cos:   return emitSineOrCosine(builder, x, kind == MapKind::Cos);
  default:             return {};
  }
  // clang-format on
}
