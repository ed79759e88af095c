/// What every ONNX op does around its definition, as its signature dictates.
#include "Definition.h"

#include <utility>

namespace rushlight::ops::onnx {

/// Each way to choose the axes that are known only at run time gets a branch, up to this many.
static constexpr int64_t maxBranches = 120;
/// A result of up to this many integers may be a shape or a part of one.
static constexpr int64_t maxFoldedIntegers = 64;

namespace {
/// While it lives, it has the node that this thread traces.
class Scope {
public:
  Scope(const Use &use, Tracer &tracer)
      : use(use), tracer(tracer), outer(std::exchange(current, this)) {}
  ~Scope() { current = outer; }
  Scope(const Scope &) = delete;
  Scope &operator=(const Scope &) = delete;

  static const Scope &get() {
    RUSHLIGHT_ASSERT(current);
    return *current;
  }

  const Use &use;
  Tracer &tracer;

private:
  static inline thread_local const Scope *current = nullptr;
  const Scope *outer;
};
} // namespace

Tracer &getTracer() { return Scope::get().tracer; }
int64_t getOpset() { return Scope::get().use.opset; }
size_t getOutputCount() { return Scope::get().use.outputCount; }
std::optional<int64_t> getOutputCode(size_t index) { return getTracer().getDeclaredCode(index); }

std::optional<int64_t> getInputCode(size_t index) {
  const Values &inputs = Scope::get().use.inputs;
  const Tensor *tensor = index < inputs.size() ? std::get_if<Tensor>(&inputs[index]) : nullptr;
  return tensor ? std::optional(getElementCode(*tensor)) : std::nullopt;
}

std::optional<Shape> findIntegers(const Tensor &tensor) { return getTracer().findIntegers(tensor); }

std::optional<std::vector<double>> findFloats(const Tensor &tensor) {
  return getTracer().findFloats(tensor);
}

Shape readIntegers(const Tensor &tensor, Range range) {
  require(isIntegerOrBool(tensor.getDType()), "expected integers, got {}", tensor);
  Shape values = getTracer().readIntegers(tensor, range);
  // Constants such as the end of an open slice lie beyond what a symbol can stand for.
  if (range.min != anyInteger.min || range.max != anyInteger.max)
    for (SymInt value : values)
      require(value >= range.min && value <= range.max, "expected an int from {} to {}, got {}",
              range.min, range.max, value);
  return values;
}

Tensor makeIntegers(const Shape &values) {
  SymInt count = int64_t(values.size());
  std::vector<uint64_t> bits;
  for (SymInt value : values)
    bits.push_back(value.getConstant().value_or(0));
  Node result = getTracer().makeLiteral(DType::I64, {count}, bits).read();
  for (size_t index = 0; index < values.size(); ++index)
    if (!values[index].isConstant())
      result = getGraph().insert(result, flatten(Tensor::fromInteger(values[index])).read(),
                                 {int64_t(index)}, {1});
  return Tensor::fromNode(result);
}

Tensor makeFloats(const std::vector<double> &values, DType dtype) {
  std::vector<uint64_t> bits;
  bits.reserve(values.size());
  for (double value : values)
    bits.push_back(encodeFloat(value, dtype));
  return getTracer().makeLiteral(dtype, {int64_t(values.size())}, bits);
}

Values callAtenWith(std::string_view name, const Values &operands) {
  std::string fullName(name);
  const ops::Definition *definition = findDefinition("aten." + fullName);
  if (!definition)
    definition = findDefinition(fullName);
  if (!definition)
    fail(ErrorKind::Internal, "there is no ATen op {}", name);
  return ops::call(*definition, operands);
}

List makeList(Values items) { return std::make_shared<Values>(std::move(items)); }

/// The numbers in an input that the signature does not declare as a tensor.
static Values getNumbers(const Tensor &tensor, const Schema::Parameter &parameter) {
  const std::string &base = parameter.base;
  if (base == "SymInt" || base == "Axis" || base == "bool") {
    Shape values = readIntegers(base == "bool" ? tensor.to(DType::Bool) : tensor);
    return {values.begin(), values.end()};
  }
  if (base == "float") {
    if (std::optional<std::vector<double>> values = findFloats(tensor))
      return {values->begin(), values->end()};
  } else {
    require(base == "int" && isIntegerOrBool(tensor.getDType()),
            "expected '{}' to be of type {}{}, got {}", parameter.name, base, parameter.suffix,
            tensor);
    std::optional<Shape> values = findIntegers(tensor);
    if (values && std::ranges::all_of(*values, &SymInt::isConstant))
      return {values->begin(), values->end()};
  }
  fail(ErrorKind::Unsupported, "'{}' must be known when the program is compiled", parameter.name);
}

/// What `Parameter<T>::convert` takes for a value of the type `base`, if it is one.
static std::optional<Value> convertItem(const Value &value, std::string_view base) {
  const auto *integer = std::get_if<SymInt>(&value);
  if (base == "ScalarType" && integer)
    return binding::toValue(decodeElementType(integer->getConstantTerm()));
  bool fits =
      base == "t" || (base == "Tensor"  ? std::holds_alternative<Tensor>(value)
                      : base == "str"   ? std::holds_alternative<std::string>(value)
                      : base == "float" ? isNumber(value)
                                        : integer || std::holds_alternative<SymBool>(value));
  return fits ? std::optional(value) : std::nullopt;
}

static std::optional<Value> convert(const Value &value, std::string_view base,
                                    std::string_view suffix) {
  if (suffix.empty())
    return convertItem(value, base);
  if (suffix.ends_with('?'))
    return std::holds_alternative<None>(value)
               ? value
               : convert(value, base, suffix.substr(0, suffix.size() - 1));
  const auto *list = std::get_if<List>(&value);
  if (!list)
    return std::nullopt;
  Values items;
  for (const Value &item : **list) {
    std::optional<Value> converted = convert(item, base, suffix.substr(0, suffix.size() - 2));
    if (!converted)
      return std::nullopt;
    items.push_back(*converted);
  }
  return makeList(items);
}

static Value getOperand(Value value, const Schema::Parameter &parameter) {
  if (std::holds_alternative<None>(value) && parameter.defaultValue) {
    value = *parameter.defaultValue;
    if (const auto *real = std::get_if<double>(&value)) // ONNX's attributes have single precision.
      value = double(float(*real));
  }
  if (const auto *tensor = std::get_if<Tensor>(&value);
      tensor && parameter.base != "Tensor" && parameter.base != "t") {
    Values numbers = getNumbers(*tensor, parameter);
    bool isList = parameter.suffix.starts_with("[]");
    require(isList || numbers.size() == 1, "expected '{}' to be one number, got {}", parameter.name,
            *tensor);
    value = isList ? makeList(numbers) : numbers.front();
  }
  if (std::optional<Value> converted = convert(value, parameter.base, parameter.suffix))
    return *converted;
  require(!std::holds_alternative<None>(value), "'{}' is missing", parameter.name);
  fail("expected '{}' to be of type {}{}, got {}", parameter.name, parameter.base, parameter.suffix,
       value);
}

static Values invoke(const Definition &definition, const Values &operands) {
  if (!definition.function)
    return callAtenWith(definition.atenName, operands);
  std::vector<binding::Argument> arguments;
  for (size_t index = 0; index < operands.size(); ++index)
    arguments.push_back({operands[index], definition.parameters[index].name});
  Values results = definition.function->invoke(definition.function->pointer, arguments.data());
  return definition.hasVariadicOutput ? *std::get<List>(results.front()) : results;
}

static Values invokeForEachValue(const Definition &definition, Values operands);

/// Traces the op for each of the `candidates` that `value` may turn out to be, once `set` has put
/// it among the operands.
static Values tryCandidates(const Definition &definition, SymInt value,
                            std::span<const int64_t> candidates,
                            const std::function<Values(int64_t)> &set) {
  if (candidates.size() == 1)
    return invokeForEachValue(definition, set(candidates.front()));
  return getTracer().branch(eq(value, candidates.front()), [&](bool taken) {
    return tryCandidates(definition, value, taken ? candidates.first(1) : candidates.subspan(1),
                         set);
  });
}

/// The axes of `input` that the item `place` of `dims` may name, which `axis` counts from the
/// start.
static Axes findCandidateAxes(const Tensor &input, const Values &dims, size_t place, SymInt axis) {
  Axes candidates = getAxisRange(input.getRank());
  int64_t branches = 1, unknownCount = 0;
  for (const Value &dim : dims) {
    if (std::optional<int64_t> constant = std::get<SymInt>(dim).getConstant())
      std::erase(candidates, input.getAxis(*constant));
    else
      ++unknownCount;
  }
  for (int64_t index = 0; index < unknownCount && branches <= maxBranches; ++index)
    branches *= int64_t(candidates.size()) - index;
  require(branches > 0, "{} axes are too many for {}", int64_t(dims.size()), input);
  if (branches > maxBranches)
    fail(ErrorKind::Unsupported, "{} axes of {} are too many to be known only at run time",
         unknownCount, input);
  SymBool isCandidate = false;
  for (int64_t candidate : candidates)
    isCandidate = isCandidate || eq(axis, candidate);
  require(isCandidate, "axis {} is repeated, or out of range for a tensor of rank {}",
          std::get<SymInt>(dims[place]), input.getRank());
  return candidates;
}

/// Definitions take axes and flags as constants, so each value of any other gets a branch.
static Values invokeForEachValue(const Definition &definition, Values operands) {
  for (size_t index = 0; index < definition.inputCount; ++index) {
    const std::string &base = definition.parameters[index].base;
    if (base != "Axis" && base != "bool")
      continue;
    bool isList = std::holds_alternative<List>(operands[index]);
    Values items = isList ? *std::get<List>(operands[index]) : Values{operands[index]};
    for (size_t place = 0; place < items.size(); ++place) {
      const auto *unknown = std::get_if<SymInt>(&items[place]);
      if (!unknown || unknown->isConstant())
        continue;
      SymInt value = *unknown;
      Axes candidates = {0, 1};
      if (base == "Axis") {
        const auto &input = std::get<Tensor>(operands.front());
        value = where(value < 0, value + input.getRank(), value);
        candidates = findCandidateAxes(input, items, place, value);
      }
      return tryCandidates(definition, value, candidates, [&](int64_t candidate) {
        items[place] = SymInt(candidate);
        operands[index] = isList ? makeList(items) : items.front();
        return operands;
      });
    }
  }
  return invoke(definition, operands);
}

/// `given` are in the order of the signature, with None for those that are left out.
static Values callWithOperands(const Definition &definition, Values given) {
  given.resize(definition.parameters.size());
  for (size_t index = 0; index < given.size(); ++index)
    given[index] = getOperand(given[index], definition.parameters[index]);
  return invokeForEachValue(definition, std::move(given));
}

Values callDefinition(std::string_view name, const Values &operands) {
  auto [domain, plainName] = splitDomain(name);
  std::span<const Definition *const> versions = findVersions(domain, plainName);
  RUSHLIGHT_ASSERT(!versions.empty() && operands.size() <= versions.back()->parameters.size());
  return callWithOperands(*versions.back(), operands);
}

static const Definition *findVersion(const Use &use) {
  const Definition *found = nullptr;
  for (const Definition *definition : findVersions(use.domain, use.name))
    if (definition->opset <= use.opset)
      found = definition;
  return found;
}

static const std::string *findUnknownAttribute(const Definition &definition, const Use &use) {
  auto attributes = std::span(definition.parameters).subspan(definition.inputCount);
  for (const auto &[name, value] : use.attributes)
    if (std::ranges::count(attributes, name, &Schema::Parameter::name) == 0)
      return &name;
  return nullptr;
}

bool fitsDefinition(const Use &use) {
  const Definition *definition = findVersion(use);
  return definition && !findUnknownAttribute(*definition, use);
}

static Values arrangeOperands(const Definition &definition, const Use &use) {
  if (const std::string *unknown = findUnknownAttribute(definition, use))
    fail(ErrorKind::Unsupported, "the attribute '{}' is not known in opset {}", *unknown,
         use.opset);
  Values operands = use.inputs;
  if (definition.hasVariadicInput) {
    operands.resize(std::max(operands.size(), definition.inputCount - 1));
    List rest = makeList({operands.begin() + definition.inputCount - 1, operands.end()});
    operands.resize(definition.inputCount);
    operands.back() = rest;
  }
  if (operands.size() > definition.inputCount)
    fail("expected at most {} in opset {}, got {}", countOf(definition.inputCount, "input"),
         use.opset, operands.size());
  operands.resize(definition.inputCount);
  for (const Schema::Parameter &parameter :
       std::span(definition.parameters).subspan(definition.inputCount)) {
    auto found = use.attributes.find(parameter.name);
    operands.push_back(found == use.attributes.end() ? None() : found->second);
  }
  return operands;
}

/// A small result that follows from constants and sizes is spelled as just that, so that nothing
/// which led to it stays in the program.
static Tensor simplifyIfKnown(const Tensor &tensor) {
  std::optional<int64_t> count = tensor.getElementCount().getConstant();
  DType dtype = tensor.getDType();
  if (count == 1 && isFloat(dtype))
    if (std::optional<std::vector<double>> values = findFloats(tensor))
      return reshape(Tensor::fromFloat(values->front(), dtype), tensor.getSizes());
  bool isSmall = count > 0 && count <= (isByte(dtype) ? 1 : maxFoldedIntegers);
  std::optional<Shape> values =
      isSmall && isIntegerOrBool(dtype) ? findIntegers(tensor) : std::nullopt;
  if (!values)
    return tensor;
  if (std::ranges::count(*values, values->front()) == count)
    return full(tensor.getSizes(), Tensor::fromInteger(values->front(), dtype), dtype);
  if (!std::ranges::all_of(*values, &SymInt::isConstant))
    return reshape(makeIntegers(*values), tensor.getSizes()).to(dtype);
  std::vector<uint64_t> bits;
  for (SymInt value : *values)
    bits.push_back(value.getConstantTerm());
  return getTracer().makeLiteral(dtype, tensor.getSizes(), bits);
}

/// The held type that the op's outputs take from an operand.
static const HeldType *findInheritedType(const Definition &definition, const Values &operands) {
  if (isAmongWords(definition.name, "ArgMax ArgMin BitCast Cast CastLike EyeLike If Loop NonZero "
                                    "Pack Scan SequenceLength Shape Size Unpack"))
    return nullptr;
  size_t index = definition.name == "OneHot"                              ? 2
                 : isAmongWords(definition.name, "ConstantOfShape Where") ? 1
                                                                          : 0;
  const Value *source = index < operands.size() ? &operands[index] : nullptr;
  if (const auto *list = std::get_if<List>(source))
    source = (*list)->empty() ? nullptr : &(*list)->front();
  const auto *tensor = std::get_if<Tensor>(source);
  return tensor ? getTracer().findHeldType(*tensor) : nullptr;
}

static Value finish(const Value &result, const HeldType *inherited) {
  if (const auto *list = std::get_if<List>(&result); list && inherited) {
    Values items;
    for (const Value &item : **list) {
      if (!std::holds_alternative<Tensor>(item))
        fail(ErrorKind::Unsupported, "a sequence of {} must have a known length", inherited->name);
      items.push_back(finish(item, inherited));
    }
    return makeList(items);
  }
  const auto *tensor = std::get_if<Tensor>(&result);
  if (!tensor)
    return result;
  // ONNX has neither writes nor strides, so each output is a plain tensor of its own.
  if (getTracer().findHeldType(*tensor))
    return tensor->copy();
  if (!inherited || inherited->carrier != tensor->getDType())
    return simplifyIfKnown(*tensor).copy();
  // Elements of less than a byte are only ever moved.
  return getTracer().withHeldType(inherited->bits < 8 ? *tensor : wrapCarriers(*tensor, *inherited),
                                  inherited);
}

Values call(const Use &use, Tracer &tracer) {
  if (use.domain.empty() && use.opset > newestOpset)
    fail(ErrorKind::Unsupported, "the model has opset {}, and the newest that is known is {}",
         use.opset, newestOpset);
  const Definition *definition = findVersion(use);
  if (!definition)
    fail(ErrorKind::Unsupported,
         "it is supported from opset {} on, but the model has opset {}; convert the model with "
         "onnx.version_converter",
         findVersions(use.domain, use.name).front()->opset, use.opset);
  Scope scope(use, tracer);
  Values operands = arrangeOperands(*definition, use);
  Values results = callWithOperands(*definition, operands);
  if (use.outputCount > results.size() ||
      (definition->hasVariadicOutput && use.outputCount < results.size()))
    fail("it gives {}, but the node has {}", countOf(results.size(), "output"), use.outputCount);
  results.resize(use.outputCount);
  const HeldType *inherited = findInheritedType(*definition, operands);
  for (size_t index = 0; index < results.size(); ++index)
    results[index] =
        finish(results[index], index == 0 || definition->hasVariadicOutput ? inherited : nullptr);
  return results;
}

} // namespace rushlight::ops::onnx
