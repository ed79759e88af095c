#include "rushlight/Runtime/Signature.h"

#include "rushlight/Support/Error.h"

#include <algorithm>

using namespace rushlight;

std::vector<SymInt> Signature::getSymbols() const {
  std::vector<SymInt> symbols;
  auto collect = [&](SymInt expression) {
    for (SymInt symbol : expression.getSymbols())
      if (!std::ranges::count(symbols, symbol))
        symbols.push_back(symbol);
  };
  for (const InputSpec &input : inputs) {
    std::ranges::for_each(input.sizes, collect);
    if (input.value)
      collect(*input.value);
  }
  return symbols;
}

static SymInt substituteKnown(SymInt expression, const SymbolValues &values) {
  auto lookUp = [&](SymInt symbol) {
    auto found = values.find(symbol);
    return found == values.end() ? symbol : SymInt(found->second);
  };
  return expression.isSymbol() ? lookUp(expression) : expression.substitute(lookUp);
}

int64_t rushlight::evaluate(SymInt expression, const SymbolValues &values) {
  std::optional<int64_t> value = substituteKnown(expression, values).getConstant();
  RUSHLIGHT_ASSERT(value.has_value());
  return *value;
}

namespace {
/// States that a dimension of an input, or the value of an int, equals an expression.
struct Equation {
  size_t input;
  std::optional<size_t> dimension;
  SymInt expression;
  int64_t actual;
};

class Binder {
public:
  Binder(const Signature &signature, const std::vector<HostTensor> &inputs, SymbolValues &values)
      : signature(signature), inputs(inputs), values(values) {}

  void addInput(size_t index);
  /// Settles equations until none is left that the known symbols can decide.
  void solve();
  void requireAllSolved() const;

private:
  bool settle(const Equation &equation);
  void bind(SymInt symbol, int64_t value, const Equation &source);
  std::string explainSymbols(SymInt expression) const;
  [[noreturn]] void reject(size_t index, std::string_view cause) const;
  [[noreturn]] void reject(const Equation &equation, std::string_view cause) const;

  const Signature &signature;
  const std::vector<HostTensor> &inputs;
  SymbolValues &values;
  std::vector<Equation> pending;
  std::unordered_map<SymInt, Equation> sources;
};
} // namespace

static std::string describePlace(const Equation &equation) {
  return equation.dimension ? format("dimension {}", *equation.dimension) : "the value";
}

void Binder::reject(size_t index, std::string_view cause) const {
  const InputSpec &spec = signature.inputs[index];
  fail("input {} is {}, but '{}' takes {}{}: {}", index, inputs[index].type, signature.name,
       spec.dtype, spec.sizes, cause);
}

void Binder::reject(const Equation &equation, std::string_view cause) const {
  reject(equation.input,
         format("{} is {} and must be {}", describePlace(equation), equation.actual, cause));
}

std::string Binder::explainSymbols(SymInt expression) const {
  std::vector<std::string> facts;
  for (SymInt symbol : expression.getSymbols()) {
    if (!values.contains(symbol))
      continue;
    facts.push_back(format("{} = {}", symbol, values.at(symbol)));
    if (auto source = sources.find(symbol); source != sources.end())
      facts.back() +=
          format(" from {} of input {}", describePlace(source->second), source->second.input);
  }
  return facts.empty() ? "" : format(" ({})", join(facts, "; "));
}

void Binder::addInput(size_t index) {
  const InputSpec &spec = signature.inputs[index];
  const HostType &type = inputs[index].type;
  if (type.dtype != spec.dtype)
    reject(index, "the dtype differs");
  if (type.sizes.size() != spec.sizes.size())
    reject(index, format("the rank is {} and must be {}", type.sizes.size(), spec.sizes.size()));
  for (size_t dimension = 0; dimension < spec.sizes.size(); ++dimension)
    if (spec.sizes[dimension] != type.sizes[dimension])
      pending.push_back({index, dimension, spec.sizes[dimension], type.sizes[dimension]});
  if (spec.value) {
    int64_t value = type.dtype == DType::Bool ? *inputs[index].getElements<uint8_t>() != 0
                                              : *inputs[index].getElements<int64_t>();
    pending.push_back({index, std::nullopt, *spec.value, value});
  }
}

void Binder::bind(SymInt symbol, int64_t value, const Equation &source) {
  Range range = symbol.getRange();
  if (value < range.min || value > range.max)
    reject(source,
           format("{}, where {} is {} {}{}", source.expression, symbol,
                  value < range.min ? "at least" : "at most",
                  std::clamp(value, range.min, range.max), explainSymbols(source.expression)));
  values.emplace(symbol, value);
  sources.emplace(symbol, source);
}

/// Checks the equation, or solves it if it is linear in one unknown. False if neither is possible.
bool Binder::settle(const Equation &equation) {
  SymInt rest = substituteKnown(equation.expression, values);
  if (rest.isConstant()) {
    if (rest != equation.actual)
      reject(equation, format("{}{}", equation.expression, explainSymbols(equation.expression)));
    return true;
  }
  std::vector<SymInt> unknowns = rest.getSymbols();
  if (unknowns.size() != 1)
    return false;
  SymInt unknown = unknowns.front();
  SymInt offset = rest.substitute(unknown, 0), slope = rest.substitute(unknown, 1) - offset;
  if (rest != slope * unknown + offset)
    return false;
  SymInt solution = floorDiv(equation.actual - offset, slope);
  if (slope * solution + offset != equation.actual)
    reject(equation, format("{} for an integer {}{}", equation.expression, unknown,
                            explainSymbols(equation.expression)));
  bind(unknown, *solution.getConstant(), equation);
  return true;
}

void Binder::solve() {
  while (std::erase_if(pending, [&](const Equation &equation) { return settle(equation); }))
    ;
}

void Binder::requireAllSolved() const {
  if (!pending.empty())
    reject(pending.front(), format("{}, whose symbols the inputs do not determine one by one",
                                   pending.front().expression));
}

void rushlight::bindSymbols(const Signature &signature, const std::vector<HostTensor> &inputs,
                            SymbolValues &values) {
  if (inputs.size() != signature.inputs.size())
    fail("'{}' takes {}, but got {}", signature.name, countOf(signature.inputs.size(), "input"),
         inputs.size());
  Binder binder(signature, inputs, values);
  bool isComplete = true;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (signature.inputs[index].kind == ValueKind::None)
      continue;
    if (inputs[index].data)
      binder.addInput(index);
    else
      isComplete = false;
  }
  binder.solve();
  if (isComplete)
    binder.requireAllSolved();
}
