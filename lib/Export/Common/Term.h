#pragma once

#include "PrimitiveBuilder.h"

namespace rushlight::exporter {

/// A tensor of primitives with which formulas can be written as such. A number in a formula stands
/// for a tensor of the other operand's type.
class Term {
public:
  /// A term or a number.
  class Operand {
  public:
    Operand(const Term &term) : builder(term.builder), value(term.value) {}
    Operand(double number) : number(number) {}

  private:
    friend Term;
    PrimitiveBuilder *builder = nullptr;
    mlir::Value value;
    double number = 0;
  };

  Term(PrimitiveBuilder &builder, mlir::Value value) : builder(&builder), value(value) {}
  operator mlir::Value() const { return value; }

  DType getDType() const { return core::getDType(value); }
  Term to(DType dtype) const { return {*builder, builder->cast(value, dtype)}; }
  /// A tensor of this type whose elements are all `number`.
  Term like(double number) const;
  Term apply(MapKind kind) const { return {*builder, builder->map(kind, value)}; }
  /// At least one operand is a term.
  static Term apply(MapKind kind, const Operand &x, const Operand &y);
  Term select(const Operand &ifTrue, const Operand &ifFalse) const;

  Term operator-() const { return apply(MapKind::Neg); }
  Term operator!() const { return apply(MapKind::Not); }

private:
  static std::array<Term, 2> match(const Operand &x, const Operand &y);

  PrimitiveBuilder *builder;
  mlir::Value value;
};

Term operator+(const Term::Operand &x, const Term::Operand &y);
Term operator-(const Term::Operand &x, const Term::Operand &y);
Term operator*(const Term::Operand &x, const Term::Operand &y);
Term operator/(const Term::Operand &x, const Term::Operand &y);
Term operator&(const Term::Operand &x, const Term::Operand &y);
Term operator|(const Term::Operand &x, const Term::Operand &y);
Term operator^(const Term::Operand &x, const Term::Operand &y);
Term operator<<(const Term::Operand &x, const Term::Operand &y);
Term operator>>(const Term::Operand &x, const Term::Operand &y);
Term operator<(const Term::Operand &x, const Term::Operand &y);
Term operator<=(const Term::Operand &x, const Term::Operand &y);
Term operator>(const Term::Operand &x, const Term::Operand &y);
Term operator>=(const Term::Operand &x, const Term::Operand &y);
Term equal(const Term::Operand &x, const Term::Operand &y);
Term minimum(const Term::Operand &x, const Term::Operand &y);
Term maximum(const Term::Operand &x, const Term::Operand &y);

inline Term abs(const Term &x) { return x.apply(MapKind::Abs); }
inline Term floor(const Term &x) { return x.apply(MapKind::Floor); }
/// It holds for -0 too, and never for a NaN.
inline Term hasMinusSign(const Term &x) { return (x < 0) | (1 / x < 0); }

} // namespace rushlight::exporter
