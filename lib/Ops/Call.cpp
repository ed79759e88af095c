/// What every op does around its definition, as its schema dictates.
#include "rushlight/Ops/Call.h"

#include "ATen/QuantizedTensor.h"
#include "Minifloats.h"
#include "Schema.h"
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

template <typename... Kinds>
static bool isAnyOf(const Value &value) {
  return (std::holds_alternative<Kinds>(value) || ...);
}

static bool fitsBase(const Value &value, std::string_view base) {
  if (base == "t")
    return true;
  if (base == "Generator")
    return false;
  if (base == "str")
    return isAnyOf<std::string>(value);
  if (base == "Device")
    return isAnyOf<Device, std::string>(value);
  if (isAnyOf<std::shared_ptr<Object>>(value))
    return findQuantized(value) ? base == "Tensor" : base.starts_with("__torch__.");
  // The dialect has no complex numbers, so a tensor of rank 0 stands for one.
  if (const auto *tensor = std::get_if<Tensor>(&value))
    return base == "Tensor" ||
           (base == "Scalar" && tensor->getRank() == 0 && isComplex(tensor->getDType()));
  // PyTorch accepts a Python number for a tensor, and exports keep it so.
  if (base == "Tensor" || base == "Scalar" || base == "float")
    return isNumber(value);
  if (const auto *number = std::get_if<RuntimeNumber>(&value))
    return isIntegerOrBool(number->tensor.getDType());
  return isAnyOf<SymInt, SymBool>(value);
}

static bool fits(const Value &value, std::string_view base, std::string_view suffix) {
  if (suffix.empty())
    return fitsBase(value, base);
  if (suffix.ends_with('?'))
    return isAnyOf<None>(value) || fits(value, base, suffix.substr(0, suffix.size() - 1));
  const auto *list = std::get_if<List>(&value);
  return list && std::ranges::all_of(**list, [&](const Value &item) {
           return fits(item, base, suffix.substr(0, suffix.size() - 2));
         });
}

/// The FX importer's codes for complex dtypes are one too high, which the declared type reveals.
static Value correctDTypeCode(const Value &value, std::optional<DType> declaredType) {
  const auto *code = std::get_if<SymInt>(&value);
  if (code && code->isConstant() && declaredType && isComplex(*declaredType) &&
      decodeDType((*code - 1).getConstantTerm()) == declaredType)
    return *code - 1;
  return value;
}

static Value getOperand(const Schema &schema, const std::vector<Value> &operands, size_t index) {
  const Schema::Parameter &parameter = schema.parameters[index];
  if (index >= operands.size()) {
    if (!parameter.defaultValue)
      fail("operand {}, '{}', is missing", index, parameter.name);
    return *parameter.defaultValue;
  }
  const Value &value = operands[index];
  if (!fits(value, parameter.base, parameter.suffix))
    fail("expected '{}' to be of type {}{}, got {}", parameter.name, parameter.base,
         parameter.suffix, value);
  if (const auto *code = std::get_if<SymInt>(&value); parameter.base == "Layout" && code)
    require(*code == 0, "only the strided layout is supported, got layout {}", *code);
  return value;
}

static bool sumsProducts(const Schema &schema) {
  return schema.isOneOf("mm bmm mv dot matmul linear addmm addmv baddbmm convolution _convolution "
                        "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d");
}

/// torch-mlir has no op for a product that is wider than its operands, such as `_int_mm`. It writes
/// the plain one, and only the declared type tells.
static Value widenToDeclaredType(const Value &value, DType declared) {
  const auto *tensor = std::get_if<Tensor>(&value);
  if (!tensor)
    return value;
  DType own = tensor->getDType();
  bool isAlike = (isInteger(own) && isInteger(declared)) || (isHalf(own) && declared == DType::F32);
  return isAlike && getByteSize(own) < getByteSize(declared) ? tensor->to(declared) : *tensor;
}

static std::vector<Value> invoke(const Definition &definition, const std::vector<Value> &operands,
                                 std::optional<DType> declaredType) {
  const std::vector<Schema::Parameter> &parameters = definition.schema.parameters;
  if (operands.size() > parameters.size())
    fail("expected at most {}, got {}", countOf(parameters.size(), "operand"), operands.size());
  bool followsDeclaredType = declaredType && sumsProducts(definition.schema);
  std::vector<Value> values(parameters.size());
  std::vector<binding::Argument> arguments;
  for (size_t index = 0; index < parameters.size(); ++index) {
    values[index] = getOperand(definition.schema, operands, index);
    if (parameters[index].base == "ScalarType")
      values[index] = correctDTypeCode(values[index], declaredType);
    if (followsDeclaredType)
      values[index] = widenToDeclaredType(values[index], *declaredType);
    if (!parameters[index].isPlacement())
      arguments.push_back({values[index], parameters[index].name});
  }
  return definition.function.invoke(definition.function.pointer, arguments.data());
}

static void requireNoRepeats(const Tensor &self) {
  Shape strides = self.getLayout().strides;
  for (int64_t axis = 0; axis < self.getRank(); ++axis)
    if (strides[axis] == 0)
      require(self.getSize(axis) <= 1 || eq(self.getElementCount(), 0),
              "dimension {} repeats one element, so it cannot be updated in place", axis);
}

static void writeInPlace(const Tensor &self, const Tensor &result) {
  require(canCast(result.getDType(), self.getDType()),
          "a result of dtype {} cannot be stored in a tensor of dtype {}", result.getDType(),
          self.getDType());
  self.write(matchSizes(result, self.getSizes(), "the in-place result").to(self.getDType()));
}

static std::optional<Shape> getPointwiseStrides(const Tensor &result,
                                                const std::vector<Value> &operands) {
  std::vector<Shape> strides;
  bool isPlain = true;
  for (const Value &operand : operands)
    if (const auto *tensor = std::get_if<Tensor>(&operand); tensor && tensor->getRank() > 0) {
      isPlain &= isContiguous(*tensor);
      Shape own = tensor->getLayout().strides;
      for (int64_t dim = -tensor->getRank(); dim < 0; ++dim)
        if (tensor->getSize(dim) == 1 && result.getSize(dim) != 1)
          own.end()[dim] = 0;
      strides.push_back(concat(Shape(result.getRank() - tensor->getRank(), 0), own));
    }
  if (isPlain)
    return std::nullopt;
  return getDenseStrides(result.getSizes(), getAxisOrder(result.getSizes(), strides));
}

/// Whether the strides of the result follow from those of the operands.
static bool keepsStrides(const Definition &definition, const std::vector<Value> &operands) {
  for (size_t index = 0; index < definition.schema.parameters.size(); ++index)
    if (definition.schema.parameters[index].base == "MemoryFormat") {
      Value format = getOperand(definition.schema, operands, index);
      const auto *code = std::get_if<SymInt>(&format);
      return !code || *code == int64_t(MemoryFormat::Preserve);
    }
  return definition.trait == Trait::Pointwise;
}

/// Gives each tensor in `result` a storage of its own, unless the schema says that it aliases. A
/// definition chooses strides by returning a `copy`.
static void detach(Value &result, const Definition &definition,
                   const std::vector<Value> &operands) {
  if (auto *list = std::get_if<List>(&result))
    for (Value &item : **list)
      detach(item, definition, operands);
  auto *tensor = std::get_if<Tensor>(&result);
  if (!tensor || definition.schema.returnsAlias)
    return;
  if (definition.trait == Trait::Pointwise)
    *tensor = tensor->copy(getPointwiseStrides(*tensor, operands));
  else
    *tensor = tensor->isView() ? tensor->copy() : tensor->copy(tensor->getLayout().strides);
  if (!keepsStrides(definition, operands))
    return;
  SymBool isCertain = true;
  for (const Value &operand : operands)
    if (const auto *source = std::get_if<Tensor>(&operand))
      isCertain = isCertain && source->getCertainty().ofStrides;
  tensor->setCertainty({isCertain});
}

std::vector<Value> ops::call(const Definition &definition, const std::vector<Value> &operands,
                             std::optional<DType> declaredType) {
  for (auto callOnSpecial : {callOnQuantized, callOnMinifloats})
    if (std::optional<std::vector<Value>> results = callOnSpecial(definition, operands))
      return *results;
  std::vector<Value> results = invoke(definition, operands, declaredType);
  if (definition.isInPlace) {
    const auto *self = std::get_if<Tensor>(&operands[0]);
    if (!self)
      fail("an in-place op needs a tensor to write to, got {}", operands[0]);
    if (definition.trait == Trait::Pointwise)
      requireNoRepeats(*self);
    require(isAnyOf<Tensor>(results[0]), "this op has no in-place form");
    writeInPlace(*self, std::get<Tensor>(results[0]));
    return {*self};
  }
  if (definition.trait == Trait::HasDeclaredType && declaredType)
    results[0] = std::get<Tensor>(results[0]).to(*declaredType);
  for (Value &result : results)
    detach(result, definition, operands);
  return results;
}

std::vector<Value> ops::getMissingOperands(const Definition &definition, size_t count) {
  const std::vector<Schema::Parameter> &parameters = definition.schema.parameters;
  std::vector<Value> defaults;
  for (size_t index = count; index < parameters.size() && parameters[index].defaultValue; ++index)
    defaults.push_back(*parameters[index].defaultValue);
  return defaults;
}

std::optional<std::string> ops::getPureTwin(const Definition &definition) {
  if (!definition.isInPlace)
    return std::nullopt;
  return definition.schema.name + definition.schema.overload;
}

std::string ops::describeOperands(const Definition &definition,
                                  const std::vector<Value> &operands) {
  const std::vector<Schema::Parameter> &parameters = definition.schema.parameters;
  std::vector<std::string> texts;
  for (size_t index = 0; index < operands.size(); ++index)
    texts.push_back(index < parameters.size()
                        ? format("{}: {}", parameters[index].name, operands[index])
                        : toString(operands[index]));
  return join(texts, ", ");
}
