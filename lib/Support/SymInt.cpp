/// Arithmetic, bounds and comparisons of symbolic integers.
#include "rushlight/Support/Interning.h"

#include <algorithm>
#include <compare>
#include <limits>
#include <unordered_map>

using namespace rushlight;
using namespace rushlight::sym;

static int64_t wrappingAdd(int64_t lhs, int64_t rhs) { return uint64_t(lhs) + uint64_t(rhs); }
static int64_t wrappingMultiply(int64_t lhs, int64_t rhs) { return uint64_t(lhs) * uint64_t(rhs); }

static size_t mix(size_t seed, size_t value) {
  return (seed ^ value ^ (seed >> 29)) * 0x9e3779b97f4a7c15;
}

namespace {
/// A thread's caches. Index arithmetic repeats itself, and interned operands make cheap keys.
struct Results {
  using Operation = SymInt (*)(SymInt, SymInt);
  struct Entry {
    Operation operation = nullptr;
    SymInt lhs, rhs, result;
  };
  static constexpr int indexBits = 13;

  /// A direct-mapped cache of `2^indexBits` entries.
  std::vector<Entry> recent;
  std::unordered_map<const Atom *, SymInt> ofAtoms;
};
} // namespace

static thread_local Results results;

void sym::forgetResults() { results = {}; }

template <Results::Operation Compute>
static SymInt memoize(SymInt lhs, SymInt rhs) {
  std::vector<Results::Entry> &recent = results.recent;
  recent.resize(1 << Results::indexBits);
  size_t hash = mix(mix(lhs.hash(), rhs.hash()), reinterpret_cast<uintptr_t>(Compute));
  Results::Entry &entry = recent[hash >> (64 - Results::indexBits)];
  if (entry.operation != Compute || entry.lhs != lhs || entry.rhs != rhs)
    entry = {Compute, lhs, rhs, Compute(lhs, rhs)};
  return entry.result;
}

bool sym::isBefore(const Atom *lhs, const Atom *rhs) {
  auto key = [](const Atom *atom) { return std::tie(atom->kind, atom->name, atom->hash); };
  return lhs != rhs && key(lhs) < key(rhs);
}

size_t SymInt::hash() const { return mix(terms ? terms->hash : 1, constant); }

static std::vector<const Atom *> collectSymbols(const std::vector<Term> &terms) {
  std::vector<const Atom *> symbols;
  for (const Term &term : terms)
    for (const Atom *atom : term.factors) {
      if (atom->kind == Atom::Symbol) {
        symbols.push_back(atom);
        continue;
      }
      for (const Polynomial *operand : {atom->lhs.getTerms(), atom->rhs.getTerms()})
        if (operand)
          symbols.insert(symbols.end(), operand->symbols.begin(), operand->symbols.end());
    }
  std::ranges::sort(symbols, isBefore);
  symbols.erase(std::ranges::unique(symbols).begin(), symbols.end());
  return symbols;
}

SymInt sym::fromTerms(std::vector<Term> terms) {
  std::ranges::sort(terms, [](const Term &lhs, const Term &rhs) {
    if (lhs.factors.size() != rhs.factors.size())
      return lhs.factors.size() > rhs.factors.size();
    return std::ranges::lexicographical_compare(lhs.factors, rhs.factors, isBefore);
  });
  int64_t constant = 0;
  std::vector<Term> merged;
  for (Term &term : terms) {
    if (term.factors.empty())
      constant = wrappingAdd(constant, term.coefficient);
    else if (!merged.empty() && merged.back().factors == term.factors)
      merged.back().coefficient = wrappingAdd(merged.back().coefficient, term.coefficient);
    else
      merged.push_back(std::move(term));
  }
  std::erase_if(merged, [](const Term &term) { return term.coefficient == 0; });
  if (merged.empty())
    return constant;
  size_t hash = 0;
  for (const Term &term : merged) {
    hash = mix(hash, term.coefficient);
    for (const Atom *atom : term.factors)
      hash = mix(hash, atom->hash);
  }
  std::vector<const Atom *> symbols = collectSymbols(merged);
  return {constant, intern(Polynomial{std::move(merged), std::move(symbols), hash})};
}

std::vector<Term> sym::toTerms(SymInt value) {
  std::vector<Term> terms = value.isConstant() ? std::vector<Term>() : value.getTerms()->terms;
  if (value.getConstantTerm() != 0)
    terms.push_back({value.getConstantTerm(), {}});
  return terms;
}

SymInt sym::fromAtom(const Atom *atom) {
  auto [entry, isNew] = results.ofAtoms.try_emplace(atom);
  if (isNew)
    entry->second = fromTerms({{1, {atom}}});
  return entry->second;
}

SymInt sym::makeAtom(Atom::Kind kind, SymInt lhs, SymInt rhs, Range range, std::string_view name) {
  size_t hash = mix(mix(mix(std::hash<std::string_view>()(name), kind), lhs.hash()), rhs.hash());
  return fromAtom(intern(Atom{kind, std::string(name), lhs, rhs, range, hash}));
}

const Atom *sym::getAtom(SymInt value) {
  if (value.isConstant() || value.getConstantTerm() != 0 || value.getTerms()->terms.size() != 1)
    return nullptr;
  const Term &term = value.getTerms()->terms.front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front() : nullptr;
}

SymInt SymInt::symbol(std::string_view name, int64_t min, SymInt max) {
  return makeAtom(Atom::Symbol, min, max, {min, std::max(min, max.getRange().max)}, name);
}

bool SymInt::isSymbol() const {
  const Atom *atom = getAtom(*this);
  return atom && atom->kind == Atom::Symbol;
}

const std::string &SymInt::getName() const { return getAtom(*this)->name; }

std::vector<SymInt> SymInt::getSymbols() const {
  std::vector<SymInt> symbols;
  if (terms)
    for (const Atom *atom : terms->symbols)
      symbols.push_back(fromAtom(atom));
  return symbols;
}

bool SymInt::dependsOn(SymInt symbol) const {
  return terms && std::ranges::count(terms->symbols, getAtom(symbol));
}

static SymInt addTerms(SymInt lhs, SymInt rhs) {
  std::vector<Term> terms = toTerms(lhs);
  for (Term &term : toTerms(rhs))
    terms.push_back(std::move(term));
  return fromTerms(std::move(terms));
}

SymInt rushlight::operator+(SymInt lhs, SymInt rhs) {
  if (lhs.isConstant() || rhs.isConstant())
    return {wrappingAdd(lhs.getConstantTerm(), rhs.getConstantTerm()),
            lhs.isConstant() ? rhs.getTerms() : lhs.getTerms()};
  return memoize<addTerms>(lhs, rhs);
}

static SymInt multiplyTerms(SymInt lhs, SymInt rhs) {
  // A factor that is 0 or 1 equals its own square.
  auto isRepeatedBit = [](const Atom *first, const Atom *second) {
    return first == second && first->range.min >= 0 && first->range.max <= 1;
  };
  std::vector<Term> terms;
  for (const Term &left : toTerms(lhs))
    for (const Term &right : toTerms(rhs)) {
      Term &term = terms.emplace_back(Term{wrappingMultiply(left.coefficient, right.coefficient)});
      std::ranges::merge(left.factors, right.factors, std::back_inserter(term.factors), isBefore);
      term.factors.erase(std::ranges::unique(term.factors, isRepeatedBit).begin(),
                         term.factors.end());
    }
  return fromTerms(std::move(terms));
}

SymInt rushlight::operator*(SymInt lhs, SymInt rhs) {
  if (lhs.isConstant() && rhs.isConstant())
    return wrappingMultiply(lhs.getConstantTerm(), rhs.getConstantTerm());
  if (lhs == 1 || rhs == 1)
    return lhs == 1 ? rhs : lhs;
  return memoize<multiplyTerms>(lhs, rhs);
}

SymInt rushlight::operator-(SymInt value) { return value * -1; }
SymInt rushlight::operator-(SymInt lhs, SymInt rhs) { return lhs + -rhs; }

Range SymInt::getRange() const {
  if (!terms)
    return {constant, constant};
  // Wide enough that a bound which saturates stays outside int64_t after any sum.
  using Wide = __int128;
  constexpr Wide infinity = Wide(1) << 100;
  auto multiply = [&](Wide lhs, Wide rhs) {
    Wide result;
    if (__builtin_mul_overflow(lhs, rhs, &result))
      return (lhs < 0) == (rhs < 0) ? infinity : -infinity;
    return std::clamp(result, -infinity, infinity);
  };
  Wide least = constant, greatest = constant;
  for (const Term &term : terms->terms) {
    std::pair<Wide, Wide> bounds(term.coefficient, term.coefficient);
    for (const Atom *atom : term.factors) {
      auto [low, high] = bounds;
      bounds = std::minmax({multiply(low, atom->range.min), multiply(low, atom->range.max),
                            multiply(high, atom->range.min), multiply(high, atom->range.max)});
    }
    least += bounds.first;
    greatest += bounds.second;
  }
  using Limits = std::numeric_limits<int64_t>;
  return {int64_t(std::clamp<Wide>(least, Limits::min(), Limits::max())),
          int64_t(std::clamp<Wide>(greatest, Limits::min(), Limits::max()))};
}

/// An expression that is at most `value`. In each negative term, symbols give way to their symbolic
/// upper bounds. The second parameter is there only for `memoize`.
static SymInt getLowerBound(SymInt value, SymInt /*unused*/) {
  SymInt lowered;
  for (const Term &term : toTerms(value)) {
    bool canLower =
        term.coefficient < 0 &&
        std::ranges::all_of(term.factors, [](const Atom *atom) { return atom->range.min >= 0; });
    SymInt part = term.coefficient;
    for (const Atom *atom : term.factors) {
      bool hasSymbolicBound = atom->kind == Atom::Symbol && !atom->rhs.isConstant();
      part = part * (canLower && hasSymbolicBound ? atom->rhs : fromAtom(atom));
    }
    lowered = lowered + part;
  }
  return lowered;
}

bool sym::isNonNegative(SymInt value) {
  Range range = value.getRange();
  if (range.min >= 0 || range.max < 0)
    return range.min >= 0;
  SymInt lowered = memoize<getLowerBound>(value, 0);
  return lowered != value && isNonNegative(lowered);
}

static bool isAtMost(SymInt lhs, SymInt rhs) {
  // Ranges are compared first, as the difference may wrap for a constant such as INT64_MAX.
  Range left = lhs.getRange(), right = rhs.getRange();
  if (left.max <= right.min || left.min > right.max)
    return left.max <= right.min;
  return isNonNegative(rhs - lhs);
}

static SymInt makeExtremum(Atom::Kind kind, SymInt lhs, SymInt rhs) {
  bool isMin = kind == Atom::Min;
  if (isAtMost(lhs, rhs))
    return isMin ? lhs : rhs;
  if (isAtMost(rhs, lhs))
    return isMin ? rhs : lhs;
  for (auto [outer, other] : {std::pair(lhs, rhs), std::pair(rhs, lhs)})
    if (const Atom *atom = getAtom(outer))
      if (atom->kind == kind && (atom->lhs == other || atom->rhs == other))
        return outer;
  if (lhs.isConstant() || (!rhs.isConstant() && lhs.hash() > rhs.hash()))
    std::swap(lhs, rhs);
  auto pick = [&](int64_t a, int64_t b) { return isMin ? std::min(a, b) : std::max(a, b); };
  Range left = lhs.getRange(), right = rhs.getRange();
  return makeAtom(kind, lhs, rhs, {pick(left.min, right.min), pick(left.max, right.max)});
}

SymInt rushlight::min(SymInt lhs, SymInt rhs) { return makeExtremum(Atom::Min, lhs, rhs); }
SymInt rushlight::max(SymInt lhs, SymInt rhs) { return makeExtremum(Atom::Max, lhs, rhs); }

SymBool rushlight::operator<=(SymInt lhs, SymInt rhs) {
  if (isAtMost(lhs, rhs))
    return true;
  if (lhs.getRange().min > rhs.getRange().max || isNonNegative(lhs - rhs - 1))
    return false;
  return SymBool::fromBit(makeAtom(Atom::IsNonNegative, rhs - lhs, 0, {0, 1}));
}

SymBool rushlight::eq(SymInt lhs, SymInt rhs) {
  if (lhs == rhs)
    return true;
  if ((lhs <= rhs).isFalse() || (rhs <= lhs).isFalse())
    return false;
  SymInt difference = lhs - rhs;
  if (toTerms(difference).front().coefficient < 0)
    difference = -difference;
  return SymBool::fromBit(makeAtom(Atom::IsZero, difference, 0, {0, 1}));
}

SymBool rushlight::ne(SymInt lhs, SymInt rhs) { return !eq(lhs, rhs); }
SymBool rushlight::operator<(SymInt lhs, SymInt rhs) { return !(rhs <= lhs); }
SymBool rushlight::operator>(SymInt lhs, SymInt rhs) { return !(lhs <= rhs); }
SymBool rushlight::operator>=(SymInt lhs, SymInt rhs) { return rhs <= lhs; }
SymBool rushlight::operator!(SymBool condition) { return SymBool::fromBit(1 - condition.asInt()); }

SymBool rushlight::operator&&(SymBool lhs, SymBool rhs) {
  // Products of sums grow exponentially, so only single terms are multiplied.
  if (toTerms(lhs.asInt()).size() <= 1 || toTerms(rhs.asInt()).size() <= 1)
    return SymBool::fromBit(lhs.asInt() * rhs.asInt());
  return eq(lhs.asInt() + rhs.asInt(), 2);
}

SymBool rushlight::operator||(SymBool lhs, SymBool rhs) { return !(!lhs && !rhs); }

SymInt rushlight::where(SymBool condition, SymInt ifTrue, SymInt ifFalse) {
  return ifFalse + condition.asInt() * (ifTrue - ifFalse);
}

namespace {
struct Substitution {
  SymInt constant(int64_t value) { return value; }
  SymInt add(SymInt lhs, SymInt rhs) { return lhs + rhs; }
  SymInt multiply(SymInt lhs, SymInt rhs) { return lhs * rhs; }

  SymInt atom(const Atom *atom) {
    if (atom->kind == Atom::Symbol)
      return replacement(fromAtom(atom));
    SymInt lhs = fold(atom->lhs, *this), rhs = fold(atom->rhs, *this);
    switch (atom->kind) {
    case Atom::FloorDiv:
      return floorDiv(lhs, rhs);
    case Atom::IsNonNegative:
      return (lhs >= 0).asInt();
    case Atom::IsZero:
      return eq(lhs, 0).asInt();
    default:
      return makeExtremum(atom->kind, lhs, rhs);
    }
  }

  const std::function<SymInt(SymInt)> &replacement;
};
} // namespace

SymInt SymInt::substitute(const std::function<SymInt(SymInt)> &replacement) const {
  Substitution substitution{replacement};
  return terms ? fold(*this, substitution) : *this;
}

SymInt SymInt::substitute(SymInt symbol, SymInt value) const {
  if (!dependsOn(symbol))
    return *this;
  return substitute([&](SymInt found) { return found == symbol ? value : found; });
}

SymInt rushlight::product(const Shape &sizes) {
  SymInt result = 1;
  for (SymInt size : sizes)
    result = result * size;
  return result;
}

Shape rushlight::getRowMajorStrides(const Shape &sizes) {
  Shape strides(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * sizes[axis - 1];
  return strides;
}
