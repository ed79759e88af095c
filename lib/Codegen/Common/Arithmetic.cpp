#include "Arithmetic.h"

#include "Elementary/Elementary.h"
#include "Minifloats.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Support/Minifloats.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace mlir::arith;
namespace math = mlir::math;
using mlir::Type;
using mlir::Value;

static bool isUnsigned(DType dtype) { return dtype == DType::Bool || dtype == DType::U8; }

static unsigned getBitWidth(Value value) {
  return mlir::getElementTypeOrSelf(value).getIntOrFloatBitWidth();
}

static Value reinterpret(CodeBuilder &b, Value value, Type element) {
  Type type = b.getTypeLike(value, element);
  return type == value.getType() ? value : b.make<BitcastOp>(type, value);
}

static Value resize(CodeBuilder &b, Value value, unsigned bits, bool extendSign) {
  Type type = b.getTypeLike(value, b.getIntegerType(bits));
  if (bits <= getBitWidth(value))
    return bits == getBitWidth(value) ? value : b.make<TruncIOp>(type, value);
  return extendSign ? b.make<ExtSIOp>(type, value) : b.make<ExtUIOp>(type, value);
}

static Value isNaN(CodeBuilder &b, Value x) { return b.make<CmpFOp>(CmpFPredicate::UNO, x, x); }

static Value emitFloatMap(CodeBuilder &b, MapKind kind, DType dtype, Value x, Value y) {
  using enum MapKind;
  if (Value own = emitElementary(b, kind, x, y))
    return own;
  auto compare = [&](CmpFPredicate predicate) { return b.make<CmpFOp>(predicate, x, y); };
  // The choice is one instruction on x86, and keeps a NaN in `x`. For one in `y`, all bits are set:
  // LLVM would merge a second choice into the first. A bound's test for NaN leaves the loop.
  auto pick = [&](CmpFPredicate predicate) {
    Value usual = b.select(b.make<CmpFOp>(predicate, y, x), y, x);
    Value mask = resize(b, isNaN(b, y), getBitWidth(y), /*extendSign=*/true);
    Value bits = b.make<OrIOp>(reinterpret(b, usual, b.getIntegerType(getBitWidth(y))), mask);
    return reinterpret(b, bits, b.getElementType(dtype));
  };
  // clang-format off
  switch (kind) {
  case Floor:     return b.make<math::FloorOp>(x);
  case Ceil:      return b.make<math::CeilOp>(x);
  case Trunc:     return b.make<math::TruncOp>(x);
  case RoundEven: return b.make<math::RoundEvenOp>(x);
  case Sqrt:      return b.make<math::SqrtOp>(x);
  case Exp:       return b.make<math::ExpOp>(x);
  case Expm1:     return b.make<math::ExpM1Op>(x);
  case Log:       return b.make<math::LogOp>(x);
  case Log1p:     return b.make<math::Log1pOp>(x);
  case Log2:      return b.make<math::Log2Op>(x);
  case Sin:       return b.make<math::SinOp>(x);
  case Cos:       return b.make<math::CosOp>(x);
  case Tan:       return b.make<math::TanOp>(x);
  case Asin:      return b.make<math::AsinOp>(x);
  case Acos:      return b.make<math::AcosOp>(x);
  case Atan:      return b.make<math::AtanOp>(x);
  case Sinh:      return b.make<math::SinhOp>(x);
  case Cosh:      return b.make<math::CoshOp>(x);
  case Tanh:      return b.make<math::TanhOp>(x);
  case Erf:       return b.make<math::ErfOp>(x);
  case Pow:       return b.make<math::PowFOp>(x, y);
  case Atan2:     return b.make<math::Atan2Op>(x, y);
  case Neg:       return b.make<NegFOp>(x);
  case Abs:       return b.make<math::AbsFOp>(x);
  case Add:       return b.make<AddFOp>(x, y);
  case Sub:       return b.make<SubFOp>(x, y);
  case Mul:       return b.make<MulFOp>(x, y);
  case Div:       return b.make<DivFOp>(x, y);
  case Rem:       return b.make<RemFOp>(x, y);
  case Min:       return pick(CmpFPredicate::OLT);
  case Max:       return pick(CmpFPredicate::OGT);
  case Equal:     return compare(CmpFPredicate::OEQ);
  case Less:      return compare(CmpFPredicate::OLT);
  case LessEqual: return compare(CmpFPredicate::OLE);
  default:        fail("{} does not take floats", kind);
  }
  // clang-format on
}

/// Never traps: lanes that are not in use hold anything.
static Value emitDivision(CodeBuilder &b, MapKind kind, DType dtype, Value x, Value y) {
  auto number = [&](int64_t value) { return b.integer(x.getType(), value); };
  auto is = [&](int64_t value) { return b.make<CmpIOp>(CmpIPredicate::eq, y, number(value)); };
  Value divisor = b.select(is(0), number(1), y), quotient;
  if (isUnsigned(dtype))
    quotient = b.make<DivUIOp>(x, divisor);
  else
    quotient = b.select(is(-1), b.make<SubIOp>(number(0), x),
                        b.make<DivSIOp>(x, b.select(is(-1), number(1), divisor)));
  Value result = kind == MapKind::Div ? quotient : b.make<SubIOp>(x, b.make<MulIOp>(quotient, y));
  return b.select(is(0), number(0), result);
}

static Value emitShift(CodeBuilder &b, MapKind kind, DType dtype, Value x, Value count) {
  Value last = b.integer(x.getType(), getBitWidth(x) - 1);
  Value clamped = b.make<MinUIOp>(count, last);
  if (kind == MapKind::ShiftRight && !isUnsigned(dtype))
    return b.make<ShRSIOp>(x, clamped);
  Value shifted =
      kind == MapKind::ShiftLeft ? b.make<ShLIOp>(x, clamped) : b.make<ShRUIOp>(x, clamped);
  return b.select(b.make<CmpIOp>(CmpIPredicate::ule, count, last), shifted,
                  b.integer(x.getType(), 0));
}

static Value emitIntegerMap(CodeBuilder &b, MapKind kind, DType dtype, Value x, Value y) {
  using enum MapKind;
  using enum CmpIPredicate;
  bool hasSign = !isUnsigned(dtype);
  // clang-format off
  switch (kind) {
  case Neg:        return b.make<SubIOp>(b.integer(x.getType(), 0), x);
  case Abs:        return hasSign ? b.make<math::AbsIOp>(x) : x;
  case Add:        return b.make<AddIOp>(x, y);
  case Sub:        return b.make<SubIOp>(x, y);
  case Mul:        return b.make<MulIOp>(x, y);
  case Div:
  case Rem:        return emitDivision(b, kind, dtype, x, y);
  case Min:        return hasSign ? b.make<MinSIOp>(x, y) : b.make<MinUIOp>(x, y);
  case Max:        return hasSign ? b.make<MaxSIOp>(x, y) : b.make<MaxUIOp>(x, y);
  case Equal:      return b.make<CmpIOp>(CmpIPredicate::eq, x, y);
  case Less:       return b.make<CmpIOp>(hasSign ? slt : ult, x, y);
  case LessEqual:  return b.make<CmpIOp>(hasSign ? sle : ule, x, y);
  case Not:        return b.make<XOrIOp>(x, b.integer(x.getType(), -1));
  case And:        return b.make<AndIOp>(x, y);
  case Or:         return b.make<OrIOp>(x, y);
  case Xor:        return b.make<XOrIOp>(x, y);
  case ShiftLeft:
  case ShiftRight: return emitShift(b, kind, dtype, x, y);
  default:         fail("{} does not take integers", kind);
  }
  // clang-format on
}

/// A vector of complex numbers is one of parts that alternate.
static Value shuffleParts(CodeBuilder &b, MapKind kind, DType component, Value x, Value y) {
  int64_t width = mlir::cast<mlir::VectorType>(x.getType()).getNumElements();
  llvm::SmallVector<int64_t> picks;
  if (kind == MapKind::Complex) {
    for (int64_t lane = 0; lane < 2 * width; ++lane)
      picks.push_back(lane / 2 + lane % 2 * width);
    return b.make<mlir::vector::BitCastOp>(
        mlir::VectorType::get(width, b.getIntegerType(2 * getBitWidth(x))),
        b.make<mlir::vector::ShuffleOp>(x, y, picks));
  }
  for (int64_t lane = 0; lane < width; ++lane)
    picks.push_back(2 * lane + (kind == MapKind::Imag));
  Value parts = b.make<mlir::vector::BitCastOp>(
      mlir::VectorType::get(2 * width, b.getElementType(component)), x);
  return b.make<mlir::vector::ShuffleOp>(parts, parts, picks);
}

/// A complex number is an integer whose low half is the real part.
static Value emitComplexMap(CodeBuilder &b, MapKind kind, DType dtype, Value x, Value y) {
  DType component = getComponentType(dtype);
  if (mlir::isa<mlir::VectorType>(x.getType()))
    return shuffleParts(b, kind, component, x, y);
  unsigned bits = getByteSize(component) * 8;
  Value half = b.integer(b.getTypeLike(x, b.getIntegerType(2 * bits)), bits);
  if (kind != MapKind::Complex) {
    Value part = resize(b, kind == MapKind::Real ? x : b.make<ShRUIOp>(x, half), bits, false);
    return reinterpret(b, part, b.getElementType(component));
  }
  auto widen = [&](Value part) {
    return resize(b, reinterpret(b, part, b.getIntegerType(bits)), 2 * bits, false);
  };
  Value real = widen(x);
  return b.make<OrIOp>(real, b.make<ShLIOp>(widen(y), half));
}

Value codegen::emitMap(CodeBuilder &b, MapKind kind, DType dtype, Values operands) {
  b.unify(operands);
  if (kind == MapKind::Select)
    return b.select(operands[0], operands[1], operands[2]);
  auto emit = kind > MapKind::Select ? emitComplexMap
              : isFloat(dtype)       ? emitFloatMap
                                     : emitIntegerMap;
  return emit(b, kind, dtype, operands.front(), operands.back());
}

static Value widenHalf(CodeBuilder &b, Value bits, DType from) {
  if (from == DType::F16)
    return b.make<ExtFOp>(b.getTypeLike(bits, b.getF32Type()),
                          reinterpret(b, bits, b.getF16Type()));
  Value wide = resize(b, bits, 32, false);
  return reinterpret(b, b.make<ShLIOp>(wide, b.integer(wide.getType(), 16)), b.getF32Type());
}

static Value roundToHalf(CodeBuilder &b, Value x, DType to) {
  if (to == DType::F16)
    return reinterpret(b, b.make<TruncFOp>(b.getTypeLike(x, b.getF16Type()), x), b.getI16Type());
  // By hand, as the bf16 instructions flush subnormal numbers and their absence means a call.
  Value bits = reinterpret(b, x, b.getI32Type());
  auto number = [&](int64_t value) { return b.integer(bits.getType(), value); };
  Value isOdd = b.make<AndIOp>(b.make<ShRUIOp>(bits, number(16)), number(1));
  Value rounded =
      b.make<ShRUIOp>(b.make<AddIOp>(bits, b.make<AddIOp>(isOdd, number(0x7fff))), number(16));
  return resize(b, b.select(isNaN(b, x), number(0x7fc0), rounded), 16, false);
}

/// Out of range, C++ leaves the result open. This is what PyTorch gives on x86.
static Value truncateToInteger(CodeBuilder &b, Value x, DType to) {
  // It makes a u8 by way of i64. An f32 beyond i32 is a multiple of 256, so its byte is 0 either
  // way.
  unsigned bits = to == DType::I64 || (to == DType::U8 && getBitWidth(x) == 64) ? 64 : 32;
  Type type = b.getTypeLike(x, b.getIntegerType(bits));
  Value fits = b.make<CmpFOp>(CmpFPredicate::OLT, b.make<math::AbsFOp>(x),
                              b.constant(x.getType(), std::ldexp(1.0, bits - 1)));
  Value whole = b.select(fits, b.make<FPToSIOp>(type, x), b.integer(type, llvm::minIntN(bits)));
  return resize(b, whole, getByteSize(to) * 8, true);
}

Value codegen::emitCast(CodeBuilder &b, Value x, DType from, DType to) {
  if (from == to)
    return x;
  if (from == DType::F4E2M1FNx2 || to == DType::F4E2M1FNx2)
    fail("4-bit floats cannot be converted one by one");
  if (isFloat8(from))
    return emitCast(b, widenFloat8(b, x, from), DType::F32, to);
  if (isFloat8(to))
    return roundToFloat8(b, emitCast(b, x, from, DType::F32), to);
  if (isHalf(from))
    return emitCast(b, widenHalf(b, x, from), DType::F32, to);
  // Every byte is a bf16, so the low half of its float is zero.
  if (to == DType::BF16 && getByteSize(from) == 1) {
    Value bits = reinterpret(b, emitCast(b, x, from, DType::F32), b.getI32Type());
    return resize(b, b.make<ShRUIOp>(bits, b.integer(bits.getType(), 16)), 16, false);
  }
  if (isHalf(to))
    return roundToHalf(b, emitCast(b, x, from, DType::F32), to);
  Type type = b.getTypeLike(x, b.getElementType(to));
  if (to == DType::Bool) {
    Value zero = b.constant(x.getType(), 0);
    return isFloat(from) ? b.make<CmpFOp>(CmpFPredicate::UNE, x, zero)
                         : b.make<CmpIOp>(CmpIPredicate::ne, x, zero);
  }
  if (isFloat(from) && isFloat(to))
    return to == DType::F64 ? b.make<ExtFOp>(type, x) : b.make<TruncFOp>(type, x);
  if (isFloat(from))
    return truncateToInteger(b, x, to);
  if (isFloat(to))
    return isUnsigned(from) ? b.make<UIToFPOp>(type, x) : b.make<SIToFPOp>(type, x);
  return resize(b, x, getByteSize(to) * 8, !isUnsigned(from));
}

Value codegen::emitIdentity(CodeBuilder &b, Combiner combiner, DType dtype) {
  Type type = b.getElementType(dtype);
  if (combiner == Combiner::Sum || combiner == Combiner::Product)
    return b.constant(type, combiner == Combiner::Product);
  bool isMin = combiner == Combiner::Min;
  if (isFloat(dtype))
    return b.constant(type, isMin ? INFINITY : -INFINITY);
  if (isUnsigned(dtype))
    return b.integer(type, isMin ? -1 : 0);
  unsigned bits = type.getIntOrFloatBitWidth();
  return b.integer(type, isMin ? llvm::maxIntN(bits) : llvm::minIntN(bits));
}

Value codegen::emitCombine(CodeBuilder &b, Combiner combiner, DType dtype, Value lhs, Value rhs) {
  if (combiner == Combiner::Replace)
    return rhs;
  std::array kinds = {MapKind::Add, MapKind::Mul, MapKind::Min, MapKind::Max};
  return emitMap(b, kinds[size_t(combiner)], dtype, {lhs, rhs});
}

Value codegen::emitMultiplyAdd(CodeBuilder &b, DType dtype, Value lhs, Value rhs, Value sum) {
  if (isFloat(dtype))
    return b.make<math::FmaOp>(lhs, rhs, sum);
  return emitCombine(b, Combiner::Sum, dtype, sum,
                     emitCombine(b, Combiner::Product, dtype, lhs, rhs));
}

Value codegen::emitCombineLanes(CodeBuilder &b, Combiner combiner, DType dtype, Value vector) {
  auto type = mlir::dyn_cast<mlir::VectorType>(vector.getType());
  if (!type)
    return vector;
  // This becomes one test of a mask.
  if (dtype == DType::Bool)
    return b.make<mlir::vector::ReductionOp>(combiner == Combiner::Max
                                                 ? mlir::vector::CombiningKind::OR
                                                 : mlir::vector::CombiningKind::AND,
                                             vector);
  for (int64_t half = type.getNumElements() / 2; half > 0; half /= 2) {
    auto take = [&](int64_t first) {
      return b.make<mlir::vector::ShuffleOp>(vector, vector,
                                             llvm::to_vector(llvm::seq(first, first + half)));
    };
    Value low = take(0);
    vector = emitCombine(b, combiner, dtype, low, take(half));
  }
  return b.make<mlir::vector::ExtractOp>(vector, 0);
}
