#include "Term.h"

using namespace rushlight;
using namespace rushlight::exporter;
using enum MapKind;
using Operand = Term::Operand;

Term Term::like(double number) const {
  DType dtype = getDType();
  uint64_t bits = isFloat(dtype) ? encodeFloat(number, dtype) : int64_t(number);
  return {*builder, builder->fill(core::getTensorType(value), bits)};
}

std::array<Term, 2> Term::match(const Operand &x, const Operand &y) {
  const Operand &given = x.value ? x : y;
  Term model(*given.builder, given.value);
  auto convert = [&](const Operand &one) {
    return one.value ? Term(*one.builder, one.value) : model.like(one.number);
  };
  return {convert(x), convert(y)};
}

Term Term::apply(MapKind kind, const Operand &x, const Operand &y) {
  auto [lhs, rhs] = match(x, y);
  return {*lhs.builder, lhs.builder->map(kind, {lhs.value, rhs.value})};
}

Term Term::select(const Operand &ifTrue, const Operand &ifFalse) const {
  auto [first, second] = match(ifTrue, ifFalse);
  return {*builder, builder->map(Select, {value, first.value, second.value})};
}

Term exporter::operator+(const Operand &x, const Operand &y) { return Term::apply(Add, x, y); }
Term exporter::operator-(const Operand &x, const Operand &y) { return Term::apply(Sub, x, y); }
Term exporter::operator*(const Operand &x, const Operand &y) { return Term::apply(Mul, x, y); }
Term exporter::operator/(const Operand &x, const Operand &y) { return Term::apply(Div, x, y); }
Term exporter::operator&(const Operand &x, const Operand &y) { return Term::apply(And, x, y); }
Term exporter::operator|(const Operand &x, const Operand &y) { return Term::apply(Or, x, y); }
Term exporter::operator^(const Operand &x, const Operand &y) { return Term::apply(Xor, x, y); }
Term exporter::operator<<(const Operand &x, const Operand &y) {
  return Term::apply(ShiftLeft, x, y);
}
Term exporter::operator>>(const Operand &x, const Operand &y) {
  return Term::apply(ShiftRight, x, y);
}
Term exporter::operator<(const Operand &x, const Operand &y) { return Term::apply(Less, x, y); }
Term exporter::operator<=(const Operand &x, const Operand &y) {
  return Term::apply(LessEqual, x, y);
}
Term exporter::operator>(const Operand &x, const Operand &y) { return Term::apply(Less, y, x); }
Term exporter::operator>=(const Operand &x, const Operand &y) {
  return Term::apply(LessEqual, y, x);
}
Term exporter::equal(const Operand &x, const Operand &y) { return Term::apply(Equal, x, y); }
Term exporter::minimum(const Operand &x, const Operand &y) { return Term::apply(Min, x, y); }
Term exporter::maximum(const Operand &x, const Operand &y) { return Term::apply(Max, x, y); }
