#include "Scalars.h"
#include "rushlight/Support/Minifloats.h"

#include "mlir/Dialect/Complex/IR/Complex.h"

#include <cmath>

using namespace rushlight;
using namespace mlir::arith;
using mlir::Type;
using mlir::Value;

static bool isUnsigned(DType dtype) { return dtype == DType::Bool || dtype == DType::U8; }

/// For the kinds whose operands and result have one type.
static std::string getOpName(MapKind kind, DType dtype) {
  using enum MapKind;
  auto pick = [&](const char *real, const char *integer, const char *natural = nullptr) {
    return isFloat(dtype) ? real : natural && isUnsigned(dtype) ? natural : integer;
  };
  // clang-format off
  switch (kind) {
  case RoundEven:  return "math.roundeven";
  case Pow:        return "math.powf";
  case Neg:        return "arith.negf";
  case Abs:        return pick("math.absf", "math.absi");
  case Add:        return pick("arith.addf", "arith.addi");
  case Sub:        return pick("arith.subf", "arith.subi");
  case Mul:        return pick("arith.mulf", "arith.muli");
  case Div:        return pick("arith.divf", "arith.divsi", "arith.divui");
  case Rem:        return pick("arith.remf", "arith.remsi", "arith.remui");
  case Min:        return dtype == DType::Bool ? "arith.andi"
                                               : pick("arith.minimumf", "arith.minsi", "arith.minui");
  case Max:        return dtype == DType::Bool ? "arith.ori"
                                               : pick("arith.maximumf", "arith.maxsi", "arith.maxui");
  case And:        return "arith.andi";
  case Or:         return "arith.ori";
  case Xor:        return "arith.xori";
  case ShiftLeft:  return "arith.shli";
  case ShiftRight: return isUnsigned(dtype) ? "arith.shrui" : "arith.shrsi";
  case Select:     return "arith.select";
  default:         return "math." + toString(kind);
  }
  // clang-format on
}

Value exporter::mapScalars(mlir::OpBuilder &builder, mlir::Location location, MapKind kind,
                           DType dtype, mlir::ValueRange operands) {
  using enum MapKind;
  Value x = operands.front(), y = operands.back();
  auto integer = [&](int64_t value) {
    return ConstantIntOp::create(builder, location, x.getType(), value);
  };
  if (kind == Equal || kind == Less || kind == LessEqual) {
    using F = CmpFPredicate;
    using enum CmpIPredicate;
    size_t which = size_t(kind) - size_t(Equal);
    if (isFloat(dtype))
      return CmpFOp::create(builder, location, std::array{F::OEQ, F::OLT, F::OLE}[which], x, y);
    auto predicates = isUnsigned(dtype) ? std::array{eq, ult, ule} : std::array{eq, slt, sle};
    return CmpIOp::create(builder, location, predicates[which], x, y);
  }
  if (kind == Not)
    return XOrIOp::create(builder, location, x, integer(-1));
  if (kind == Neg && !isFloat(dtype))
    return SubIOp::create(builder, location, integer(0), x);
  if (kind == Abs && isUnsigned(dtype))
    return x;
  if (kind == Complex)
    return mlir::complex::CreateOp::create(builder, location, mlir::ComplexType::get(x.getType()),
                                           x, y);
  if (kind == Real)
    return mlir::complex::ReOp::create(builder, location, x);
  if (kind == Imag)
    return mlir::complex::ImOp::create(builder, location, x);
  return builder
      .create(location, builder.getStringAttr(getOpName(kind, dtype)), operands, y.getType())
      ->getResult(0);
}

/// Out of range, `arith.fptosi` gives poison. This gives what PyTorch does on x86.
static Value truncate(mlir::OpBuilder &builder, mlir::Location location, Value value, DType to) {
  Type type = builder.getIntegerType(to == DType::I64 || to == DType::U8 ? 64 : 32);
  unsigned bits = type.getIntOrFloatBitWidth();
  Value limit = ConstantOp::create(
      builder, location, builder.getFloatAttr(value.getType(), std::ldexp(1.0, bits - 1)));
  Value magnitude = exporter::mapScalars(builder, location, MapKind::Abs, DType::F64, value);
  Value fits = CmpFOp::create(builder, location, CmpFPredicate::OLT, magnitude, limit);
  Value whole = FPToSIOp::create(builder, location, type, value);
  return SelectOp::create(builder, location, fits, whole,
                          ConstantIntOp::create(builder, location, type, llvm::minIntN(bits)));
}

Value exporter::castScalar(mlir::OpBuilder &builder, mlir::Location location, Value value,
                           DType from, DType to, Type type) {
  if (from == to)
    return value;
  if (isFloat8(from))
    return castScalar(builder, location,
                      ExtFOp::create(builder, location, builder.getF32Type(), value), DType::F32,
                      to, type);
  if (isFloat8(to))
    return TruncFOp::create(
        builder, location, type,
        castScalar(builder, location, value, from, DType::F32, builder.getF32Type()));
  if ((isHalf(from) && to != DType::F32) || (isHalf(to) && from != DType::F32)) {
    value = castScalar(builder, location, value, from, DType::F32, builder.getF32Type());
    from = DType::F32;
  }
  if (to == DType::Bool) {
    Value zero = ConstantOp::create(builder, location, builder.getZeroAttr(value.getType()));
    if (isFloat(from))
      return CmpFOp::create(builder, location, CmpFPredicate::UNE, value, zero);
    return CmpIOp::create(builder, location, CmpIPredicate::ne, value, zero);
  }
  if (isFloat(from) && !isFloat(to))
    value = truncate(builder, location, value, to);
  if (value.getType() == type)
    return value;
  bool widens = value.getType().getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth();
  const char *name = !isFloat(to)       ? (!widens            ? "arith.trunci"
                                           : isUnsigned(from) ? "arith.extui"
                                                              : "arith.extsi")
                     : isFloat(from)    ? (widens ? "arith.extf" : "arith.truncf")
                     : isUnsigned(from) ? "arith.uitofp"
                                        : "arith.sitofp";
  return builder.create(location, builder.getStringAttr(name), value, type)->getResult(0);
}
