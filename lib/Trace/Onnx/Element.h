/// Arithmetic on one element of a tensor at compile time.
#pragma once

#include "rushlight/Support/Primitives.h"
#include "rushlight/Support/SymInt.h"

#include <span>
#include <variant>

namespace rushlight::trace {

/// A float that depends on sizes.
struct Fraction {
  SymInt numerator, denominator;
  /// Whether the float is only the one nearest to this. It then still has the same integer part.
  bool isRounded = false;
};

/// An integer or a bool, a float that is a constant, or one that is not.
using Element = std::variant<SymInt, double, Fraction>;

/// The scalar operations of the primitives. Each gives nothing where it has no exact answer.
class ElementArithmetic {
public:
  /// `dtype` is that of the last operand.
  std::optional<Element> map(MapKind kind, std::span<const Element> operands, DType dtype);
  std::optional<Element> cast(const Element &element, DType dtype);

  /// What the answers so far rely on.
  SymBool isExact = true;

private:
  std::optional<Element> mapIntegers(MapKind kind, std::span<const Element> operands, DType dtype);
  std::optional<Element> mapFractions(MapKind kind, const Fraction &lhs, const Fraction &rhs,
                                      DType dtype);
  std::optional<Element> fit(SymInt value, DType dtype);
  std::optional<Element> fit(Fraction value, DType dtype);
};

} // namespace rushlight::trace
