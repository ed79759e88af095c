/// Floor division of symbolic integers. A remainder is `x - d*(x//d)` and has no atom of its own,
/// so an index that is split by a reshape and joined again cancels without any rule.
#include "rushlight/Support/Polynomial.h"

#include <algorithm>
#include <limits>
#include <numeric>

using namespace rushlight;
using namespace rushlight::sym;

int64_t rushlight::floorDivide(int64_t lhs, int64_t rhs) {
  if (rhs == 0 || rhs == -1)
    return rhs == 0 ? 0 : int64_t(-uint64_t(lhs));
  return lhs / rhs - (lhs % rhs != 0 && (lhs < 0) != (rhs < 0));
}

namespace {
/// dividend = divisor * quotient + rest, where `rest` need not be small.
struct Split {
  SymInt quotient, rest;
};
} // namespace

/// Takes out the terms that are multiples of the divisor's leading term.
static Split splitMultiples(SymInt dividend, SymInt divisor) {
  Term leading = toTerms(divisor).front();
  std::vector<Term> quotient;
  for (const Term &term : toTerms(dividend)) {
    bool divides = term.factors.empty() || term.coefficient % leading.coefficient == 0;
    if (!divides || !std::ranges::includes(term.factors, leading.factors, isBefore))
      continue;
    Term &part = quotient.emplace_back(Term{floorDivide(term.coefficient, leading.coefficient)});
    std::ranges::set_difference(term.factors, leading.factors, std::back_inserter(part.factors),
                                isBefore);
  }
  SymInt whole = fromTerms(std::move(quotient));
  return {whole, dividend - whole * divisor};
}

static SymInt getCommonFactor(const Term &lhs, const Term &rhs) {
  if (lhs.coefficient == std::numeric_limits<int64_t>::min())
    return 1;
  Term common{std::gcd(lhs.coefficient, rhs.coefficient)};
  std::ranges::set_intersection(lhs.factors, rhs.factors, std::back_inserter(common.factors),
                                isBefore);
  return fromTerms({common});
}

/// Divides in two steps, by a factor of the divisor first, if that leaves fewer terms.
static std::optional<SymInt> divideByFactors(SymInt dividend, SymInt divisor) {
  std::vector<Term> divisorTerms = toTerms(divisor);
  if (divisorTerms.size() != 1 || dividend.isConstant())
    return std::nullopt;
  for (const Term &term : dividend.getTerms()->terms) {
    SymInt factor = getCommonFactor(term, divisorTerms.front());
    if (factor == 1 || factor == divisor || factor.getRange().min < 0)
      continue;
    auto [quotient, rest] = splitMultiples(dividend, factor);
    SymInt carry = floorDiv(rest, factor);
    if (carry.isConstant() || toTerms(quotient + carry).size() < toTerms(quotient).size())
      return floorDiv(quotient + carry, splitMultiples(divisor, factor).quotient);
  }
  return std::nullopt;
}

static Range getQuotientRange(Range dividend, Range divisor) {
  if (divisor.min < 0)
    return {std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};
  int64_t least = std::max<int64_t>(divisor.min, 1), most = std::max<int64_t>(divisor.max, 1);
  Range range{floorDivide(dividend.min, dividend.min < 0 ? least : most),
              floorDivide(dividend.max, dividend.max < 0 ? most : least)};
  if (divisor.min == 0)
    return {std::min<int64_t>(range.min, 0), std::max<int64_t>(range.max, 0)};
  return range;
}

static SymInt makeQuotient(SymInt dividend, SymInt divisor) {
  Range range = getQuotientRange(dividend.getRange(), divisor.getRange());
  return range.min == range.max ? range.min : makeAtom(Atom::FloorDiv, dividend, divisor, range);
}

SymInt rushlight::floorDiv(SymInt lhs, SymInt rhs) {
  if (lhs.isConstant() && rhs.isConstant())
    return floorDivide(lhs.getConstantTerm(), rhs.getConstantTerm());
  if (lhs == 0 || rhs == 0 || rhs == 1)
    return rhs == 1 ? lhs : 0;
  if (rhs.getRange().min < 0 || toTerms(rhs).front().coefficient < 0)
    return makeQuotient(lhs, rhs);

  auto [quotient, rest] = splitMultiples(lhs, rhs);
  if (rest == 0 || (isNonNegative(rest) && isNonNegative(rhs - 1 - rest)))
    return quotient;
  if (toTerms(rhs).size() > 1)
    return makeQuotient(lhs, rhs);
  if (std::optional<SymInt> simpler = divideByFactors(rest, rhs))
    return quotient + *simpler;
  const Atom *inner = getAtom(rest);
  if (inner && inner->kind == Atom::FloorDiv && inner->rhs.getRange().min >= 0)
    return quotient + floorDiv(inner->lhs, inner->rhs * rhs);
  return quotient + makeQuotient(rest, rhs);
}

SymInt rushlight::ceilDiv(SymInt lhs, SymInt rhs) { return floorDiv(lhs + rhs - 1, rhs); }
SymInt rushlight::floorMod(SymInt lhs, SymInt rhs) { return lhs - rhs * floorDiv(lhs, rhs); }
