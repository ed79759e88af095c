#include "Elementary.h"

#include "Exponential.h"
#include "Trigonometric.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

/// C's `fmod`. Every step but the division is exact, unless the quotient is huge.
static Term getRemainder(Term x, Term y) {
  Term dividend = abs(x), divisor = abs(y), quotient = trunc(dividend / divisor);
  Term rest = multiplyAddExactly(-quotient, divisor, dividend), isNegative = rest < 0.0;
  // The quotient may have been rounded up to a whole number.
  rest = where(isNegative, rest + divisor, rest);
  // An infinite divisor would make NaN of it.
  Term isItself = dividend < divisor, result = where(isItself, x, copySign(rest, x));
  return mendLanes(result, quotient > getRoundingShift(x), {x, y}, [&](const Values &operands) {
    return x.builder->make<mlir::arith::RemFOp>(operands[0], operands[1]);
  });
}

/// A base that all lanes share is often 2, which needs no logarithm. Constants belong to the
/// launch, so only a branch can tell.
static Value raise(Term base, Term exponent) {
  auto shared = base.value.getDefiningOp<mlir::vector::BroadcastOp>();
  if (!shared || base.isDouble())
    return pow(base, exponent).value;
  CodeBuilder &builder = base.getBuilder();
  auto branch = mlir::scf::IfOp::create(builder, base.value.getType(),
                                        equal({&builder, shared.getSource()}, 2.0).value,
                                        /*withElseRegion=*/true);
  CodeBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  mlir::scf::YieldOp::create(builder, exp2OfSingle(exponent).value);
  builder.setInsertionPointToStart(branch.elseBlock());
  mlir::scf::YieldOp::create(builder, pow(base, exponent).value);
  return branch.getResult(0);
}

Value codegen::emitElementary(CodeBuilder &builder, MapKind kind, Value first, Value second) {
  using enum MapKind;
  Term x{&builder, first}, y{&builder, second};
  // On one double the C library is as fast, and a little more accurate.
  if (x.isDouble() && !mlir::isa<mlir::VectorType>(first.getType()))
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
  case Pow:   return raise(x, y);
  case Atan2: return atan2(x, y).value;
  case Rem:   return getRemainder(x, y).value;
  default:    return {};
  }
  // clang-format on
}
