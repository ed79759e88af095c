#include "Inputs.h"

#include "Console.h"
#include "Elements.h"
#include "rushlight/Support/Parse.h"

#include <algorithm>

using namespace rushlight;
using namespace rushlight::tool;

/// Sizes of 0 and 1 take other paths through a program, so they would be poor defaults.
static constexpr int64_t defaultSize = 4;

Inputs::Inputs(const std::vector<std::string> &specs, const std::vector<std::string> &sizeSpecs,
               std::optional<uint64_t> seed)
    : seed(seed) {
  Values values = parseValues("--input", specs);
  if (!values.writtenInputs.empty())
    fail("a file of inputs must be keyed 0, 1, ..., but one key is 'input.{}'",
         values.writtenInputs.begin()->first);
  given = std::move(values.byNumber);
  for (const std::string &spec : sizeSpecs) {
    size_t equals = spec.find('=');
    int64_t size = parseNumber<int64_t>(spec.substr(equals + 1)).value_or(-1);
    if (equals == spec.npos || size < 0)
      fail(ErrorKind::Usage, "--size={}: expected SYMBOL=N or INPUT.DIM=N, as in s0=128 or 0.1=128",
           spec);
    sizes.push_back({spec.substr(0, equals), size});
  }
}

std::map<int, HostType> Inputs::getTypes() const {
  std::map<int, HostType> types;
  for (const auto &[number, value] : given)
    if (value.form == Value::Tensor || value.form == Value::Random)
      types.emplace(number, value.tensor.type);
  return types;
}

static std::string describe(const InputSpec &spec) {
  if (spec.kind == ValueKind::Tensor)
    return format("{}{}", spec.dtype, spec.sizes);
  if (spec.kind == ValueKind::None)
    return "None";
  return spec.dtype == DType::Bool ? "bool" : isFloat(spec.dtype) ? "float" : "int";
}

void Inputs::requireNoneMissing(const Signature &signature) const {
  std::string list;
  int64_t count = 0;
  for (int number = 0; number < signature.inputs.size(); ++number)
    if (signature.inputs[number].kind != ValueKind::None && !given.contains(number)) {
      list += format("\n  input {}: {}", number, describe(signature.inputs[number]));
      ++count;
    }
  if (count > 0)
    fail("'{}' lacks {}; give each with --input, or use --random-inputs{}", signature.name,
         countOf(count, "input"), list);
}

/// A stand-in that has the type, for checking it before its contents can be made.
static HostTensor makePlaceholder(const HostType &type) { return {type, allocateBuffer(0)}; }

static HostTensor resolve(const Value &value, const InputSpec &spec) {
  if (value.form == Value::Ignored)
    fail("(ignored) is only for --expected_output");
  if ((value.form == Value::Null) != (spec.kind == ValueKind::None))
    fail("(null) is the value of None, and of nothing else");
  if (value.form == Value::Bare && !spec.sizes.empty())
    fail("a tensor needs its type, as in 2x3xf32={}", value.text);
  bool isScalar = spec.kind == ValueKind::Scalar || spec.value;
  if (value.form == Value::Null || (value.form == Value::Random && isScalar))
    return {};
  HostTensor tensor = value.resolve(spec.kind, spec.dtype);
  return value.form == Value::Random ? makePlaceholder(tensor.type) : tensor;
}

std::vector<HostTensor> Inputs::resolveGiven(const Signature &signature) const {
  std::vector<HostTensor> inputs(signature.inputs.size());
  for (const auto &[number, value] : given) {
    if (number >= inputs.size())
      fail("'{}' takes {}, numbered from 0, but input {} is given", signature.name,
           countOf(inputs.size(), "input"), number);
    try {
      inputs[number] = resolve(value, signature.inputs[number]);
    } catch (const Error &error) {
      fail("input {} of '{}' is {}: {}", number, signature.name, describe(signature.inputs[number]),
           error.what());
    }
  }
  return inputs;
}

static SymInt findSize(const Signature &signature, const std::string &name) {
  std::vector<SymInt> symbols = signature.getSymbols();
  if (auto found = std::ranges::find(symbols, name, &SymInt::getName); found != symbols.end())
    return *found;
  size_t dot = name.find('.');
  size_t input = parseNumber<size_t>(name.substr(0, dot)).value_or(SIZE_MAX);
  size_t dimension = parseNumber<size_t>(name.substr(dot + 1)).value_or(SIZE_MAX);
  if (dot == name.npos || input >= signature.inputs.size() ||
      dimension >= signature.inputs[input].sizes.size())
    fail("--size: '{}' is neither a symbol of '{}' nor INPUT.DIM of one of its inputs; {}", name,
         signature.name,
         symbols.empty() ? "its sizes are all fixed" : "the symbols are " + join(symbols, ", "));
  return signature.inputs[input].sizes[dimension];
}

static std::string describeConstraints(SymInt size, const SymbolValues &symbols) {
  std::string text = toString(size);
  for (SymInt symbol : size.getSymbols()) {
    Range range = symbol.getRange();
    text += symbols.contains(symbol)
                ? format(", where {} is already {}", symbol, symbols.at(symbol))
                : format(", where {} is an integer from {} to {}", symbol, range.min, range.max);
  }
  return text;
}

std::vector<std::string> Inputs::chooseSizes(const Signature &signature,
                                             SymbolValues &symbols) const {
  for (const auto &[name, size] : sizes) {
    SymInt expression = findSize(signature, name);
    try {
      bindSymbols({.inputs = {{.sizes = {expression}}}}, {makePlaceholder({.sizes = {size}})},
                  symbols);
    } catch (const Error &) {
      fail("--size={}={} cannot hold: that size is {}", name, size,
           describeConstraints(expression, symbols));
    }
  }
  std::vector<std::string> choices;
  for (SymInt symbol : signature.getSymbols()) {
    Range range = symbol.getRange();
    if (symbols.emplace(symbol, std::clamp(defaultSize, range.min, range.max)).second)
      choices.push_back(format("{}={}", symbol, symbols.at(symbol)));
  }
  return choices;
}

SymbolValues Inputs::findSizes(const Signature &signature) const {
  SymbolValues symbols;
  bindSymbols(signature, resolveGiven(signature), symbols);
  chooseSizes(signature, symbols);
  return symbols;
}

static HostTensor makeRandom(const RandomSource &random, int number, const InputSpec &spec,
                             const SymbolValues &symbols, int rank) {
  HostType type{spec.dtype};
  if (spec.value)
    return parseElements(type, std::to_string(evaluate(*spec.value, symbols)));
  for (SymInt size : spec.sizes)
    type.sizes.push_back(evaluate(size, symbols));
  return spec.isHeldBy(rank) ? random.makeInput(number, type, spec.usage, symbols)
                             : HostTensor::allocate(type);
}

std::vector<HostTensor> Inputs::bind(const Signature &signature, ThreadPool &pool, int rank) && {
  std::vector<HostTensor> inputs = resolveGiven(signature);
  SymbolValues symbols;
  bindSymbols(signature, inputs, symbols);
  if (!seed)
    requireNoneMissing(signature);
  std::vector<std::string> choices = chooseSizes(signature, symbols);
  if (!choices.empty() && given.size() < signature.inputs.size())
    printNote(format("random inputs use {}; change a size with --size={}", join(choices, ", "),
                     choices.front()));

  RandomSource random(seed.value_or(0), pool);
  for (int number = 0; number < inputs.size(); ++number) {
    const InputSpec &spec = signature.inputs[number];
    bool isRandom = !given.contains(number) || given.at(number).form == Value::Random;
    if (isRandom && spec.kind != ValueKind::None)
      inputs[number] = makeRandom(random, number, spec, symbols, rank);
  }
  bindSymbols(signature, inputs, symbols);
  given.clear();
  return inputs;
}
