/// The part of Lowering that computes symbolic integers.
#include "Lowering.h"
#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::exporter;
using sym::Atom;

struct Lowering::Algebra {
  Value constant(int64_t value) { return lowering.makeInteger(value); }
  Value add(Value lhs, Value rhs) { return lowering.compute(Arithmetic::Add, lhs, rhs); }
  Value multiply(Value lhs, Value rhs) { return lowering.compute(Arithmetic::Multiply, lhs, rhs); }
  Value atom(const Atom *atom) { return lowering.evaluate(sym::fromAtom(atom)); }

  Lowering &lowering;
};

Value Lowering::evaluate(SymInt expression) {
  if (auto found = integers.find(expression); found != integers.end())
    return found->second;
  Algebra algebra{*this};
  const Atom *atom = sym::getAtom(expression);
  Value value = atom ? evaluateAtom(atom) : sym::fold(expression, algebra);
  return integers[expression] = value;
}

Value Lowering::compare(const Atom *atom) {
  Value operand = evaluate(atom->lhs);
  return compare(atom->kind == Atom::IsZero ? Comparison::Equal : Comparison::AtLeast, operand,
                 evaluate(0));
}

Value Lowering::evaluateAtom(const Atom *atom) {
  RUSHLIGHT_ASSERT(atom->kind != Atom::Symbol);
  if (atom->kind >= Atom::IsNonNegative)
    return toInteger(compare(atom));
  Value lhs = evaluate(atom->lhs);
  if (atom->kind != Atom::FloorDiv)
    return compute(atom->kind == Atom::Min ? Arithmetic::Min : Arithmetic::Max, lhs,
                   evaluate(atom->rhs));
  // Dividing by zero gives zero.
  SymInt isZero = eq(atom->rhs, 0).asInt();
  Value quotient = compute(Arithmetic::FloorDivide, lhs, evaluate(atom->rhs + isZero));
  return isZero == 0 ? quotient : compute(Arithmetic::Multiply, quotient, evaluate(1 - isZero));
}

Value Lowering::test(SymInt condition) {
  if (const Atom *atom = sym::getAtom(condition); atom && atom->kind >= Atom::IsNonNegative)
    return compare(atom);
  Value bit = evaluate(condition);
  return compare(Comparison::Unequal, bit, evaluate(0));
}

void Lowering::bind(llvm::ArrayRef<SymInt> symbols, ValueRange given) {
  for (auto [symbol, value] : llvm::zip_equal(symbols, given)) {
    if (integers.contains(symbol))
      std::erase_if(integers, [&](const auto &entry) { return entry.first.dependsOn(symbol); });
    integers[symbol] = value;
  }
}

void Lowering::bindSizes(Value tensor, llvm::ArrayRef<SymInt> sizes) {
  for (auto [axis, size] : llvm::enumerate(sizes))
    if (size.isSymbol() && !integers.contains(size))
      bind(size, getSize(tensor, axis));
}

/// The value of the one symbol in `size` that makes it `actual`, if it is linear.
static std::optional<std::pair<SymInt, SymInt>> solve(SymInt size, SymInt actual) {
  Shape symbols = size.getSymbols();
  if (symbols.size() != 1)
    return std::nullopt;
  SymInt offset = size.substitute(symbols[0], 0), slope = size.substitute(symbols[0], 1) - offset;
  if (size != slope * symbols[0] + offset)
    return std::nullopt;
  return std::pair(symbols[0], floorDiv(actual - offset, slope));
}

/// The trace has relied on the bounds of symbols and on the relations between sizes, so the output
/// checks both.
void Lowering::bindArguments(llvm::ArrayRef<Parameter> parameters) {
  std::vector<std::tuple<SymInt, SymInt, std::string>> relations;
  for (auto [number, parameter] : llvm::enumerate(parameters))
    for (auto [axis, size] : llvm::enumerate(core::getTensorType(parameter.traced).getSizes())) {
      if (size.isConstant())
        continue;
      SymInt actual = SymInt::symbol(format("actual{}.{}", number, axis));
      bind(actual, getSize(get(parameter.traced), axis));
      std::string place = format("dimension {} of input {}", axis, number);
      if (auto solved = solve(size, actual); solved && !integers.contains(solved->first)) {
        auto [symbol, value] = *solved;
        bind(symbol, evaluate(value));
        Range range = symbol.getRange();
        if (SymBool fits = range.min <= value && value <= range.max; !fits.isTrue())
          require(test(fits.asInt()), format("{} must be {}, where {} is from {} to {}", place,
                                             size, symbol, range.min, range.max));
        if (value == actual)
          continue;
      }
      relations.emplace_back(actual, size, format("{} must be {}", place, size));
    }
  for (const auto &[actual, size, message] : relations) {
    Value expected = evaluate(size);
    require(compare(Comparison::Equal, evaluate(actual), expected), message);
  }
}
