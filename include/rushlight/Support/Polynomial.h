/// The representation of a SymInt, for the algebra and for code that compiles one.
#pragma once

#include "rushlight/Support/SymInt.h"

namespace rushlight::sym {

/// What cannot be multiplied out any further.
struct Atom {
  enum Kind : uint8_t { Symbol, FloorDiv, Min, Max, IsNonNegative, IsZero };

  Kind kind;
  std::string name;
  /// The operands; for a Symbol, its bounds.
  SymInt lhs, rhs;
  Range range;
  size_t hash;
};

struct Term {
  int64_t coefficient;
  /// Sorted, with repeats for powers.
  std::vector<const Atom *> factors;

  bool operator==(const Term &) const = default;
};

/// The terms of a SymInt other than its constant. Never empty.
struct Polynomial {
  std::vector<Term> terms;
  std::vector<const Atom *> symbols;
  size_t hash;
};

/// Orders atoms by structure, never by address, so that output is the same on every run.
bool isBefore(const Atom *lhs, const Atom *rhs);

/// Interns an atom as it is, without simplifying it.
SymInt makeAtom(Atom::Kind kind, SymInt lhs, SymInt rhs, Range range, std::string_view name = {});
SymInt fromAtom(const Atom *atom);
/// The atom that `value` consists of, or null.
const Atom *getAtom(SymInt value);

/// Conversions to and from a list of terms, in which the constant is a term with no factors.
std::vector<Term> toTerms(SymInt value);
SymInt fromTerms(std::vector<Term> terms);

/// True only if `value >= 0` can be proved, from symbolic bounds too.
bool isNonNegative(SymInt value);

/// Folds `value` with the operations of `algebra`, which has `constant(int64_t)`, `add(a, b)`,
/// `multiply(a, b)` and `atom(const Atom *)`.
template <typename Algebra>
auto fold(SymInt value, Algebra &algebra) {
  using Result = decltype(algebra.constant(0));
  std::optional<Result> sum;
  for (const Term &term : toTerms(value)) {
    std::optional<Result> product;
    if (term.coefficient != 1 || term.factors.empty())
      product = algebra.constant(term.coefficient);
    for (const Atom *factor : term.factors)
      product = product ? algebra.multiply(*product, algebra.atom(factor)) : algebra.atom(factor);
    sum = sum ? algebra.add(*sum, *product) : *product;
  }
  return sum ? *sum : algebra.constant(0);
}

} // namespace rushlight::sym
