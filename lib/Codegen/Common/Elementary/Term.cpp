#include "Term.h"

#include "Common/Arithmetic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace mlir::arith;
namespace math = mlir::math;
using mlir::Value;

bool Term::isDouble() const {
  return mlir::getElementTypeOrSelf(value).getIntOrFloatBitWidth() == 64;
}

Term Term::like(double number) const {
  return {builder, builder->constant(value.getType(), number)};
}

static Value getValue(const TermOrNumber &operand, Term other) {
  const Term *term = std::get_if<Term>(&operand);
  return (term ? *term : other.like(std::get<double>(operand))).value;
}

static Term findTerm(const TermOrNumber &lhs, const TermOrNumber &rhs) {
  return std::get<Term>(std::holds_alternative<Term>(lhs) ? lhs : rhs);
}

template <typename Op, typename... Attributes>
static Term combine(const TermOrNumber &lhs, const TermOrNumber &rhs, Attributes... attributes) {
  Term term = findTerm(lhs, rhs);
  Values both = {getValue(lhs, term), getValue(rhs, term)};
  return {term.builder, term.builder->make<Op>(attributes..., both[0], both[1])};
}

template <typename Op>
static Term apply(Term x) {
  return {x.builder, x.builder->make<Op>(x.value)};
}

template <typename Op>
static Term convert(Term x, mlir::Type element) {
  return {x.builder, x.builder->make<Op>(CodeBuilder::getTypeLike(x.value, element), x.value)};
}

static Term makeInteger(Term like, int64_t number) {
  return {like.builder, like.builder->integer(like.value.getType(), number)};
}

// clang-format off
Term codegen::operator+(const TermOrNumber &lhs, const TermOrNumber &rhs) { return combine<AddFOp>(lhs, rhs); }
Term codegen::operator-(const TermOrNumber &lhs, const TermOrNumber &rhs) { return combine<SubFOp>(lhs, rhs); }
Term codegen::operator*(const TermOrNumber &lhs, const TermOrNumber &rhs) { return combine<MulFOp>(lhs, rhs); }
Term codegen::operator/(const TermOrNumber &lhs, const TermOrNumber &rhs) { return combine<DivFOp>(lhs, rhs); }
// clang-format on
Term codegen::operator-(Term x) { return apply<NegFOp>(x); }

Term codegen::multiplyAdd(Term x, const TermOrNumber &factor, const TermOrNumber &addend) {
  Values others = {getValue(factor, x), getValue(addend, x)};
  return {x.builder, x.builder->make<math::FmaOp>(x.value, others[0], others[1])};
}

Term codegen::multiplyAddExactly(Term x, const TermOrNumber &factor, Term addend) {
  return {x.builder,
          x.builder->make<mlir::LLVM::FMAOp>(x.value, getValue(factor, x), addend.value)};
}

Term codegen::operator<(Term lhs, const TermOrNumber &rhs) {
  return combine<CmpFOp>(lhs, rhs, CmpFPredicate::OLT);
}
Term codegen::operator>(Term lhs, const TermOrNumber &rhs) {
  return combine<CmpFOp>(lhs, rhs, CmpFPredicate::OGT);
}
Term codegen::equal(Term lhs, const TermOrNumber &rhs) {
  return combine<CmpFOp>(lhs, rhs, CmpFPredicate::OEQ);
}
Term codegen::operator&(Term lhs, Term rhs) { return combine<AndIOp>(lhs, rhs); }
Term codegen::operator|(Term lhs, Term rhs) { return combine<OrIOp>(lhs, rhs); }
Term codegen::operator~(Term condition) { return combine<XOrIOp>(condition, 1.0); }

Term codegen::where(Term condition, const TermOrNumber &ifTrue, const TermOrNumber &ifFalse) {
  Term term = findTerm(ifTrue, ifFalse);
  Values both = {getValue(ifTrue, term), getValue(ifFalse, term)};
  return {term.builder, term.builder->select(condition.value, both[0], both[1])};
}

Term codegen::abs(Term x) { return apply<math::AbsFOp>(x); }
Term codegen::sqrt(Term x) { return apply<math::SqrtOp>(x); }
Term codegen::trunc(Term x) { return apply<math::TruncOp>(x); }
Term codegen::copySign(Term magnitude, Term sign) {
  return combine<math::CopySignOp>(magnitude, sign);
}
Term codegen::toDouble(Term x) {
  return x.isDouble() ? x : convert<ExtFOp>(x, x.builder->getF64Type());
}
Term codegen::toSingle(Term x) { return convert<TruncFOp>(x, x.builder->getF32Type()); }

Term codegen::toBits(Term x) {
  return convert<BitcastOp>(x, x.builder->getIntegerType(x.isDouble() ? 64 : 32));
}
Term codegen::fromBits(Term bits) {
  return convert<BitcastOp>(
      bits, bits.builder->getElementType(bits.isDouble() ? DType::F64 : DType::F32));
}
Term codegen::addBits(Term bits, int64_t addend) {
  return combine<AddIOp>(bits, makeInteger(bits, addend));
}
Term codegen::maskBits(Term bits, int64_t mask) { return bits & makeInteger(bits, mask); }
Term codegen::shiftBits(Term bits, int count) {
  Term distance = makeInteger(bits, std::abs(count));
  return count < 0 ? combine<ShRUIOp>(bits, distance) : combine<ShLIOp>(bits, distance);
}
Term codegen::hasBit(Term bits, int bit) {
  return combine<CmpIOp>(maskBits(bits, int64_t(uint64_t(1) << bit)), 0.0, CmpIPredicate::ne);
}

Term codegen::evaluatePolynomial(Term x, llvm::ArrayRef<double> coefficients) {
  Term sum = x.like(coefficients.front());
  for (double coefficient : coefficients.drop_front())
    sum = multiplyAdd(sum, x, coefficient);
  return sum;
}

Term codegen::sumSeries(Term x, double bound, int precision,
                        llvm::function_ref<double(int)> coefficient) {
  llvm::SmallVector<double> coefficients;
  double least = std::ldexp(std::abs(coefficient(0)), -precision - 2), power = 1;
  for (int degree = 0; std::abs(coefficient(degree)) * power >= least; ++degree) {
    coefficients.insert(coefficients.begin(), coefficient(degree));
    power *= bound;
  }
  return evaluatePolynomial(x, coefficients);
}

double codegen::getInverseFactorial(int number) {
  double factorial = 1;
  for (int factor = 2; factor <= number; ++factor)
    factorial *= factor;
  return 1 / factorial;
}

Term codegen::mendLanes(Term result, Term isHard, llvm::ArrayRef<Term> operands,
                        llvm::function_ref<Value(const Values &)> compute) {
  CodeBuilder &b = result.getBuilder();
  auto type = mlir::dyn_cast<mlir::VectorType>(result.value.getType());
  Value isAnyHard = emitCombineLanes(b, Combiner::Max, DType::Bool, isHard.value);
  SymInt steps = b.name(emitCast(b, isAnyHard, DType::Bool, DType::I64), 1) *
                 (type ? type.getNumElements() : 1);
  Value mended = b.loop(steps, {result.value}, [&](SymInt step, const Values &all) -> Values {
    Value lane = b.evaluate(step);
    Value one = compute(llvm::map_to_vector(operands, [&](Term operand) {
      return type ? b.make<mlir::LLVM::ExtractElementOp>(operand.value, lane) : operand.value;
    }));
    Value replaced = type ? b.make<mlir::LLVM::InsertElementOp>(all[0], one, lane) : one;
    return {b.select(isHard.value, replaced, all[0])};
  })[0];
  return {&b, mended};
}
