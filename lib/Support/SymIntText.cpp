/// Printing and parsing of symbolic integers.
#include "rushlight/Support/Error.h"
#include "rushlight/Support/Polynomial.h"

#include <cctype>
#include <charconv>

using namespace rushlight;
using namespace rushlight::sym;

static std::string print(SymInt value, bool withBounds);

static std::string print(const Atom *atom, bool withBounds) {
  std::string lhs = print(atom->lhs, withBounds), rhs = print(atom->rhs, withBounds);
  switch (atom->kind) {
  case Atom::Symbol:
    if (!withBounds || (atom->lhs == 0 && atom->rhs == maxSize))
      return atom->name;
    return atom->name + "{" + lhs + ":" + rhs + "}";
  case Atom::FloorDiv:
    return format("div({}, {})", lhs, rhs);
  case Atom::Min:
    return format("min({}, {})", lhs, rhs);
  case Atom::Max:
    return format("max({}, {})", lhs, rhs);
  case Atom::IsNonNegative:
    return format("ge({}, {})", lhs, rhs);
  case Atom::IsZero:
    return format("eq({}, {})", lhs, rhs);
  }
  return {};
}

static std::string print(SymInt value, bool withBounds) {
  std::string text;
  for (const Term &term : toTerms(value)) {
    bool isNegative = term.coefficient < 0;
    uint64_t magnitude = isNegative ? -uint64_t(term.coefficient) : term.coefficient;
    std::vector<std::string> factors;
    if (magnitude != 1 || term.factors.empty())
      factors.push_back(std::to_string(magnitude));
    for (const Atom *atom : term.factors)
      factors.push_back(print(atom, withBounds));
    if (!text.empty())
      text += isNegative ? " - " : " + ";
    else if (isNegative)
      text += "-";
    text += join(factors, "*");
  }
  return text.empty() ? "0" : text;
}

std::string rushlight::toString(SymInt value) { return print(value, /*withBounds=*/false); }
std::string rushlight::toExactString(SymInt value) { return print(value, /*withBounds=*/true); }

namespace {
class Parser {
public:
  explicit Parser(std::string_view text) : text(text), rest(text) {}

  SymInt parseAll() {
    SymInt value = parseSum();
    if (!rest.empty())
      reject();
    return value;
  }

private:
  static constexpr int maxDepth = 200;

  [[noreturn]] void reject() { fail("'{}' is not an integer expression", text); }

  bool accept(char symbol) {
    while (rest.starts_with(' '))
      rest.remove_prefix(1);
    if (!rest.starts_with(symbol))
      return false;
    rest.remove_prefix(1);
    return true;
  }

  SymInt parseSumBefore(char closer) {
    if (++depth > maxDepth)
      reject();
    SymInt value = parseSum();
    --depth;
    if (!accept(closer))
      reject();
    return value;
  }

  SymInt parseSum() {
    SymInt sum = accept('-') ? -parseProduct() : parseProduct();
    while (true) {
      if (accept('+'))
        sum = sum + parseProduct();
      else if (accept('-'))
        sum = sum - parseProduct();
      else
        return sum;
    }
  }

  SymInt parseProduct() {
    SymInt product = parseFactor();
    while (accept('*'))
      product = product * parseFactor();
    return product;
  }

  SymInt parseFactor() {
    if (accept('('))
      return parseSumBefore(')');
    size_t length = 0;
    while (length < rest.size() &&
           (std::isalnum(uint8_t(rest[length])) || rest[length] == '_' || rest[length] == '.'))
      ++length;
    std::string_view word = rest.substr(0, length);
    rest.remove_prefix(length);
    if (word.empty())
      reject();
    if (std::isdigit(uint8_t(word.front()))) {
      uint64_t number = 0;
      auto [end, error] = std::from_chars(word.begin(), word.end(), number);
      if (error != std::errc() || end != word.end())
        reject();
      return int64_t(number);
    }
    if (accept('('))
      return parseCall(word);
    if (!accept('{'))
      return SymInt::symbol(word);
    std::optional<int64_t> least = parseSumBefore(':').getConstant();
    if (!least)
      reject();
    return SymInt::symbol(word, *least, parseSumBefore('}'));
  }

  SymInt parseCall(std::string_view name) {
    SymInt lhs = parseSumBefore(',');
    SymInt rhs = parseSumBefore(')');
    if (name == "div")
      return floorDiv(lhs, rhs);
    if (name == "min" || name == "max")
      return name == "min" ? min(lhs, rhs) : max(lhs, rhs);
    if (name == "ge" || name == "eq")
      return (name == "ge" ? lhs >= rhs : eq(lhs, rhs)).asInt();
    reject();
  }

  std::string_view text, rest;
  int depth = 0;
};
} // namespace

SymInt SymInt::parse(std::string_view text) { return Parser(text).parseAll(); }
