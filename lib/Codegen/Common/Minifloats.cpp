#include "Minifloats.h"

#include "rushlight/Support/Minifloats.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace mlir::arith;
using mlir::Type;
using mlir::Value;

static constexpr int f32MantissaBits = 23, f32Bias = 127, f32Infinity = 0x7f800000;
static constexpr int f16MantissaBits = 10, f16Bias = 15, f16Infinity = 0x7c00, f16NaN = 0x7e00;

template <typename Op>
static Value apply(CodeBuilder &b, Value x, int64_t number) {
  return b.make<Op>(x, b.integer(x.getType(), number));
}

static Value compare(CodeBuilder &b, CmpIPredicate predicate, Value x, int64_t number) {
  return b.make<CmpIOp>(predicate, x, b.integer(x.getType(), number));
}

template <typename Op>
static Value convert(CodeBuilder &b, Value x, Type element) {
  return b.make<Op>(b.getTypeLike(x, element), x);
}

static Value chooseNumber(CodeBuilder &b, Value condition, int64_t number, Value otherwise) {
  return b.select(condition, b.integer(otherwise.getType(), number), otherwise);
}

/// The least code is a subnormal f32 and the greatest is NaN. Both need one more bit.
static Value widenExponent(CodeBuilder &b, Value bits) {
  Value wide = apply<ShLIOp>(b, convert<ExtUIOp>(b, bits, b.getI32Type()), f32MantissaBits);
  Value isEnd = compare(b, CmpIPredicate::ule, apply<AddIOp>(b, bits, 1), 1);
  return convert<BitcastOp>(
      b, b.select(isEnd, apply<OrIOp>(b, wide, 1 << (f32MantissaBits - 1)), wide), b.getF32Type());
}

/// The fields go into those of an f16, whose conversion normalizes subnormal numbers at no cost.
Value codegen::widenFloat8(CodeBuilder &b, Value bits, DType from) {
  using enum CmpIPredicate;
  if (from == DType::F8E8M0FNU)
    return widenExponent(b, bits);
  Float8Format format = Float8Format::of(from);
  int shift = f16MantissaBits - format.mantissaBits;
  Value half = apply<ShLIOp>(b, convert<ExtSIOp>(b, bits, b.getI16Type()), shift);
  half = apply<AndIOp>(b, half, 0x8000 | 0x7f << shift);
  Type type = b.getTypeLike(bits, b.getF32Type());
  Value factor = b.constant(type, std::ldexp(1, f16Bias - format.bias));
  if (from == DType::F8E5M2FNUZ) {
    // Its greatest exponent is that of an f16's infinity, so the one below stands in for it.
    Value isTop = compare(b, eq, apply<AndIOp>(b, half, f16Infinity), f16Infinity);
    half = b.select(isTop, apply<SubIOp>(b, half, 1 << f16MantissaBits), half);
    factor = b.select(isTop, b.constant(type, 1), factor);
  }
  if (from != DType::F8E5M2) {
    Value code = format.hasNegativeZero() ? apply<AndIOp>(b, bits, 0x7f) : bits;
    half = chooseNumber(b, compare(b, eq, code, format.nan), f16NaN, half);
  }
  return b.make<MulFOp>(b.make<ExtFOp>(type, convert<BitcastOp>(b, half, b.getF16Type())), factor);
}

/// Ties go up. Among subnormal numbers the tie lies at three quarters of the range.
static Value roundToExponent(CodeBuilder &b, Value magnitude) {
  constexpr int one = 1 << f32MantissaBits;
  Value rounded =
      b.select(compare(b, CmpIPredicate::ult, magnitude, one), apply<AddIOp>(b, magnitude, one / 4),
               apply<AddIOp>(b, magnitude, one / 2));
  return apply<MinUIOp>(b, apply<ShRUIOp>(b, rounded, f32MantissaBits), 255);
}

static Value roundMagnitude(CodeBuilder &b, Value magnitude, const Float8Format &format) {
  int dropped = f32MantissaBits - format.mantissaBits;
  int64_t rebias = int64_t(f32Bias - format.bias) << f32MantissaBits;
  Value isOdd = apply<AndIOp>(b, apply<ShRUIOp>(b, magnitude, dropped), 1);
  Value normal =
      apply<AddIOp>(b, b.make<AddIOp>(magnitude, isOdd), (1 << (dropped - 1)) - 1 - rebias);
  normal = apply<MinUIOp>(b, apply<ShRUIOp>(b, normal, dropped), format.overflow);
  // The last bit of a sum with this power of two is worth the least subnormal number.
  Value real = convert<BitcastOp>(b, magnitude, b.getF32Type());
  Value anchor = b.constant(real.getType(), std::ldexp(1, dropped + 1 - format.bias));
  Value subnormal =
      apply<AndIOp>(b, convert<BitcastOp>(b, b.make<AddFOp>(real, anchor), b.getI32Type()), 0xff);
  Value code = b.select(compare(b, CmpIPredicate::ult, magnitude, rebias + (1 << f32MantissaBits)),
                        subnormal, normal);
  return chooseNumber(b, compare(b, CmpIPredicate::ugt, magnitude, f32Infinity), format.nan, code);
}

Value codegen::roundToFloat8(CodeBuilder &b, Value value, DType to) {
  Value bits = convert<BitcastOp>(b, value, b.getI32Type());
  Value magnitude = apply<AndIOp>(b, bits, INT32_MAX);
  if (to == DType::F8E8M0FNU)
    return convert<TruncIOp>(b, roundToExponent(b, magnitude), b.getI8Type());
  Float8Format format = Float8Format::of(to);
  Value code = roundMagnitude(b, magnitude, format);
  Value sign = apply<AndIOp>(b, apply<ShRUIOp>(b, bits, 24), Float8Format::signBit);
  if (!format.hasNegativeZero())
    sign = chooseNumber(b, compare(b, CmpIPredicate::eq, code, 0), 0, sign);
  return convert<TruncIOp>(b, b.make<OrIOp>(code, sign), b.getI8Type());
}
