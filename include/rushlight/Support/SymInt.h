#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rushlight {

namespace sym {
struct Polynomial;
} // namespace sym

/// Inclusive bounds.
struct Range {
  int64_t min, max;
};

/// No size, and no count of elements, may exceed this.
constexpr int64_t maxSize = int64_t(1) << 48;

/// An integer that may depend on symbols: a polynomial over symbols, floor division, min, max and
/// comparisons. It serves for sizes and for the index arithmetic of kernels.
///
/// Expressions are simplified as they are built and are interned, so a SymInt is cheap to copy.
/// `==` asks whether two are the same expression; `eq` builds the condition that their values are
/// equal. Arithmetic wraps like int64_t.
class SymInt {
public:
  SymInt(int64_t constant = 0) : constant(constant) {}
  SymInt(int64_t constant, const sym::Polynomial *terms) : constant(constant), terms(terms) {}

  /// A symbol is identified by its name and bounds. `max` may itself be symbolic, as for the
  /// variable of a loop.
  static SymInt symbol(std::string_view name, int64_t min = 0, SymInt max = maxSize);

  /// Reads what `toString` writes. Throws Error on anything else.
  static SymInt parse(std::string_view text);

  bool isConstant() const { return !terms; }
  std::optional<int64_t> getConstant() const {
    return terms ? std::nullopt : std::optional(constant);
  }
  int64_t getConstantTerm() const { return constant; }
  const sym::Polynomial *getTerms() const { return terms; }

  bool isSymbol() const;
  /// Requires `isSymbol()`.
  const std::string &getName() const;

  /// Bounds that hold for all values of the symbols. They need not be tight.
  Range getRange() const;

  /// The distinct symbols in this expression, in an order that depends only on its structure.
  std::vector<SymInt> getSymbols() const;
  bool dependsOn(SymInt symbol) const;

  /// Replaces every symbol with `replacement(symbol)` and simplifies.
  SymInt substitute(const std::function<SymInt(SymInt)> &replacement) const;
  SymInt substitute(SymInt symbol, SymInt value) const;

  size_t hash() const;
  friend bool operator==(const SymInt &, const SymInt &) = default;

private:
  int64_t constant;
  const sym::Polynomial *terms = nullptr;
};

SymInt operator+(SymInt lhs, SymInt rhs);
SymInt operator-(SymInt lhs, SymInt rhs);
SymInt operator*(SymInt lhs, SymInt rhs);
SymInt operator-(SymInt value);

/// Division rounds down, as in Python. Dividing by zero gives zero, so that the sizes of empty
/// tensors never trap; callers that must report it check first.
SymInt floorDiv(SymInt lhs, SymInt rhs);
SymInt ceilDiv(SymInt lhs, SymInt rhs);
SymInt floorMod(SymInt lhs, SymInt rhs);
int64_t floorDivide(int64_t lhs, int64_t rhs);

SymInt min(SymInt lhs, SymInt rhs);
SymInt max(SymInt lhs, SymInt rhs);

/// A condition on symbols, held as a SymInt that is 0 or 1. It does not convert to bool: it may be
/// neither `isTrue` nor `isFalse` until the program runs.
class SymBool {
public:
  SymBool(bool value = false) : value(value) {}
  static SymBool fromBit(SymInt bit) { return SymBool(bit); }

  bool isTrue() const { return value == 1; }
  bool isFalse() const { return value == 0; }
  SymInt asInt() const { return value; }

private:
  explicit SymBool(SymInt value) : value(value) {}
  SymInt value;
};

SymBool eq(SymInt lhs, SymInt rhs);
SymBool ne(SymInt lhs, SymInt rhs);
SymBool operator<(SymInt lhs, SymInt rhs);
SymBool operator<=(SymInt lhs, SymInt rhs);
SymBool operator>(SymInt lhs, SymInt rhs);
SymBool operator>=(SymInt lhs, SymInt rhs);
SymBool operator!(SymBool condition);
SymBool operator&&(SymBool lhs, SymBool rhs);
SymBool operator||(SymBool lhs, SymBool rhs);
SymInt where(SymBool condition, SymInt ifTrue, SymInt ifFalse);

using Shape = std::vector<SymInt>;

SymInt product(const Shape &sizes);
/// The strides, in elements, of a dense row-major tensor.
Shape getRowMajorStrides(const Shape &sizes);

/// For people: `16*s0 + 1`.
std::string toString(SymInt value);
/// For `SymInt::parse`: also gives the bounds of symbols, as in `16*s0{2:8191} + 1`.
std::string toExactString(SymInt value);

inline size_t hash_value(SymInt value) { return value.hash(); }

} // namespace rushlight

template <>
struct std::hash<rushlight::SymInt> {
  size_t operator()(rushlight::SymInt value) const { return value.hash(); }
};
