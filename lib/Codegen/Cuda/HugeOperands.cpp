#include "HugeOperands.h"

#include "Common/Elementary/Trigonometric.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace mlir::arith;
namespace math = mlir::math;
using mlir::Value;

static constexpr int fractionBits = 52, exponentBias = 1023;

/// The bits of 1 / (2 pi), from the 64 before its point on.
static constexpr uint64_t turnsPerRadian[] = {
    0x0000000000000000, 0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410,
    0x7f9458eaf7aef158, 0x6dc91b8e909374b8, 0x01924bba82746487, 0x3f877ac72c4a69cf,
    0xba208d7d4baed121, 0x3a671c09ad17df90, 0x4e64758e60d4ce7d, 0x272117e2ef7e4a0e,
    0xc7fe25fff7816603, 0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d, 0xd3d18fd9a797fa8b,
    0x5d49eeb1faf97c5e, 0xcf41ce7de294a4ba, 0x9afed7ec47e35742, 0x1580cc11bf1edaea};

namespace {
/// The magnitude of a finite double is `significand * 2^(exponent - 1075)`.
struct Parts {
  explicit Parts(Term x) {
    CodeBuilder &b = x.getBuilder();
    Term bits = toBits(abs(x));
    exponent = b.let(max(b.name(shiftBits(bits, -fractionBits).value, 2047), 1), 2047);
    significand = b.make<SubIOp>(
        bits.value, b.make<ShLIOp>(b.evaluate(exponent - 1), b.evaluate(fractionBits)));
  }

  Value significand;
  SymInt exponent;
};
} // namespace

/// Payne and Hanek's reduction. Earlier bits of 1 / (2 pi) than the 192 that it takes give whole
/// turns, and later ones do not matter. The result has 128 bits, all after the point.
static Value getFractionOfTurn(Term angle) {
  CodeBuilder &b = angle.getBuilder();
  Parts parts(toDouble(angle));
  int64_t maxStart = 64 + (angle.isDouble() ? exponentBias : 127) - fractionBits;
  SymInt start =
      b.let(min(max(64 + parts.exponent - exponentBias - fractionBits, 0), maxStart), maxStart);
  SymInt firstWord = b.let(floorDiv(start, 64));
  Value shift = b.evaluate(start - firstWord * 64);
  auto getWord = [&](int64_t offset) {
    Value word = b.evaluate(int64_t(turnsPerRadian[offset]));
    for (int64_t first = 1; first <= maxStart / 64; ++first)
      word = b.select(b.make<CmpIOp>(CmpIPredicate::eq, b.evaluate(firstWord), b.evaluate(first)),
                      b.evaluate(int64_t(turnsPerRadian[first + offset])), word);
    return word;
  };
  mlir::Type wide = b.getIntegerType(128);
  auto multiply = [&](int64_t offset) {
    Value high = getWord(offset), low = getWord(offset + 1);
    Value window = b.make<mlir::LLVM::FshlOp>(high, low, shift);
    return b.make<MulIOp>(b.make<ExtUIOp>(wide, window), b.make<ExtUIOp>(wide, parts.significand));
  };
  Value first = b.make<ShLIOp>(multiply(0), b.integer(wide, 64)), second = multiply(1);
  Value third = b.make<ShRUIOp>(multiply(2), b.integer(wide, 64));
  return b.make<AddIOp>(b.make<AddIOp>(first, second), third);
}

static Direction getDirectionAt(Term angle) {
  CodeBuilder &b = angle.getBuilder();
  Value fraction = getFractionOfTurn(angle);
  // With each piece taken as signed, the one before it is rounded to the nearest.
  auto takePiece = [&](unsigned bits) {
    Value piece = b.make<TruncIOp>(b.getIntegerType(bits), fraction);
    fraction = b.make<SubIOp>(fraction, b.make<ExtSIOp>(fraction.getType(), piece));
    fraction = b.make<ShRUIOp>(fraction, b.integer(fraction.getType(), bits));
    return Term{&b, b.make<SIToFPOp>(b.getF64Type(), b.make<ExtSIOp>(b.getI64Type(), piece))};
  };
  constexpr int pieceBits = 42;
  Term low = takePiece(pieceBits), middle = takePiece(pieceBits), high = takePiece(pieceBits);
  Term quarters = takePiece(2);
  double unit = std::ldexp(1.0, -pieceBits);
  Term rest = multiplyAdd(multiplyAdd(low, unit, middle), unit, high) * (unit * M_PI_2);
  if (!angle.isDouble()) {
    quarters = toSingle(quarters);
    rest = toSingle(rest);
  }
  // The product makes NaN of an infinity.
  rest = multiplyAdd(angle, 0.0, rest);
  Direction at = turn(quarters + getRoundingShift(angle), rest, angle.getPrecision());
  return {at.cosine, where(angle < 0.0, -at.sine, at.sine)};
}

/// Long division of the significands. It holds where the dividend is the greater.
static Term getRemainder(Term dividend, Term divisor) {
  constexpr int64_t bitsPerStep = 63 - fractionBits;
  CodeBuilder &b = dividend.getBuilder();
  Term x = toDouble(dividend), y = toDouble(divisor);
  Parts above(x), below(y);
  Value modulus = b.make<MaxUIOp>(below.significand, b.evaluate(1));
  SymInt distance = above.exponent - below.exponent;
  auto divide = [&](SymInt step, const Values &rest) -> Values {
    Value shift = b.evaluate(min(distance - step * bitsPerStep, bitsPerStep));
    return {b.make<RemUIOp>(b.make<ShLIOp>(rest[0], shift), modulus)};
  };
  Value rest = b.loop(floorDiv(distance, bitsPerStep) + 1, {above.significand}, divide)[0];
  Term scale = fromBits(shiftBits({&b, b.evaluate(below.exponent)}, fractionBits));
  Term result = Term{&b, b.make<UIToFPOp>(b.getF64Type(), rest)} * 0x1p-52 * scale;
  Term isFinite = abs(x) < double(INFINITY);
  result = where(isFinite & (abs(y) > 0.0), copySign(result, x), double(NAN));
  return dividend.isDouble() ? result : toSingle(result);
}

void ptx::expandHugeOperands(CodeBuilder &builder, mlir::Operation *root) {
  llvm::SmallVector<mlir::Operation *> calls;
  root->walk([&](mlir::Operation *op) {
    if (mlir::isa<math::SinOp, math::CosOp, math::TanOp, RemFOp>(op))
      calls.push_back(op);
  });
  for (mlir::Operation *op : calls) {
    builder.setInsertionPoint(op);
    Term x{&builder, op->getOperand(0)}, result{};
    if (mlir::isa<RemFOp>(op)) {
      result = getRemainder(x, {&builder, op->getOperand(1)});
    } else {
      auto [cosine, sine] = getDirectionAt(x);
      result = mlir::isa<math::SinOp>(op)   ? sine
               : mlir::isa<math::CosOp>(op) ? cosine
                                            : sine / cosine;
    }
    op->getResult(0).replaceAllUsesWith(result.value);
    op->erase();
  }
}
