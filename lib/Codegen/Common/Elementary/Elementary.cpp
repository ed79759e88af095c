#include "Elementary.h"

#include "Exponential.h"
#include "Trigonometric.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

/// C's `fmod`. In f64 all its steps are exact, unless the quotient is huge.
static Term getRemainderOfSingles(Term x, Term y) {
  Term dividend = toDouble(x), divisor = toDouble(y), quotient = trunc(dividend / divisor);
  Term rest = copySign(toSingle(multiplyAdd(-quotient, divisor, dividend)), x);
  // An infinite divisor would make NaN of it.
  Term magnitude = abs(x), result = where(magnitude < abs(y), x, rest);
  return mendLanes(result, abs(quotient) > 0x1p28, {x, y}, [&](const Values &operands) {
    return x.builder->make<mlir::arith::RemFOp>(operands[0], operands[1]);
  });
}

Value codegen::emitElementary(CodeBuilder &builder, MapKind kind, Value first, Value second) {
  using enum MapKind;
  Term x{&builder, first}, y{&builder, second};
  // The C library is as fast on one double, and has the further precision that these two need.
  if (x.isDouble() && (!mlir::isa<mlir::VectorType>(first.getType()) || kind == Pow || kind == Rem))
    return {};
  // clang-format off
  switch (kind) {
  case Exp:   return exp(x).value;
  case Expm1: return expm1(x).value;
  case Log:   return log(x).value;
  case Log1p: return log1p(x).value;
  case Log2:  return log2(x).value;
  case Sin:   return sin(x).value;
  case Cos:   return cos(x).value;
  case Tan:   return tan(x).value;
  case Asin:  return asin(x).value;
  case Acos:  return acos(x).value;
  case Atan:  return atan2(x, x.like(1)).value;
  case Sinh:  return sinh(x).value;
  case Cosh:  return cosh(x).value;
  case Tanh:  return tanh(x).value;
  case Erf:   return erf(x).value;
  case Pow:   return pow(x, y).value;
  case Atan2: return atan2(x, y).value;
  case Rem:   return getRemainderOfSingles(x, y).value;
  default:    return {};
  }
  // clang-format on
}
