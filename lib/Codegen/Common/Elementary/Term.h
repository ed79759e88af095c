/// Lets the formulas of elementary functions be written as formulas.
#pragma once

#include "Common/CodeBuilder.h"

#include <variant>

namespace rushlight::codegen {

/// An emitted scalar or vector: of floats, of their bits, or of conditions.
struct Term {
  CodeBuilder &getBuilder() const { return *builder; }
  bool isDouble() const;
  /// The bits of a float's significand, with the implicit one.
  int getPrecision() const { return isDouble() ? 53 : 24; }
  /// A constant of this term's type.
  Term like(double number) const;

  CodeBuilder *builder;
  mlir::Value value;
};

/// A term, or a number that takes the type of the other operands.
using TermOrNumber = std::variant<Term, double>;

Term operator+(const TermOrNumber &lhs, const TermOrNumber &rhs);
Term operator-(const TermOrNumber &lhs, const TermOrNumber &rhs);
Term operator*(const TermOrNumber &lhs, const TermOrNumber &rhs);
Term operator/(const TermOrNumber &lhs, const TermOrNumber &rhs);
Term operator-(Term x);
Term multiplyAdd(Term x, const TermOrNumber &factor, const TermOrNumber &addend);
/// Rounds only once on every CPU, which on one without the instruction takes a call.
Term multiplyAddExactly(Term x, const TermOrNumber &factor, Term addend);

/// These compare floats, and are false for NaN.
Term operator<(Term lhs, const TermOrNumber &rhs);
Term operator>(Term lhs, const TermOrNumber &rhs);
Term equal(Term lhs, const TermOrNumber &rhs);
Term operator&(Term lhs, Term rhs);
Term operator|(Term lhs, Term rhs);
Term operator~(Term condition);
Term where(Term condition, const TermOrNumber &ifTrue, const TermOrNumber &ifFalse);

Term abs(Term x);
Term sqrt(Term x);
Term trunc(Term x);
Term copySign(Term magnitude, Term sign);
Term toDouble(Term x);
Term toSingle(Term x);

Term toBits(Term x);
Term fromBits(Term bits);
Term addBits(Term bits, int64_t addend);
Term maskBits(Term bits, int64_t mask);
/// To the left, or for a negative count to the right, with zeros coming in.
Term shiftBits(Term bits, int count);
Term hasBit(Term bits, int bit);

/// Adding this rounds a float to a whole number, which is then in the low bits of the sum.
inline double getRoundingShift(Term x) { return x.isDouble() ? 0x1.8p52 : 0x1.8p23; }

/// The coefficients start with that of the highest power.
Term evaluatePolynomial(Term x, llvm::ArrayRef<double> coefficients);
/// The power series in `x` with these coefficients, as far as its terms matter to `precision` bits
/// where `abs(x) <= bound`.
Term sumSeries(Term x, double bound, int precision, llvm::function_ref<double(int)> coefficient);
double getInverseFactorial(int number);

/// Replaces the lanes of `result` where `isHard` holds with what `compute` gives for that lane of
/// each operand. It costs one branch if there are none.
Term mendLanes(Term result, Term isHard, llvm::ArrayRef<Term> operands,
               llvm::function_ref<mlir::Value(const Values &)> compute);

} // namespace rushlight::codegen
