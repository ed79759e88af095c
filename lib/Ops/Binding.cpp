/// Conversions between Values and the types that definitions take and return.
#include "Schema.h"

#include "rushlight/Ops/Call.h"
#include "rushlight/Ops/Define.h"

#include <array>

using namespace rushlight;
using namespace rushlight::ops;
using namespace rushlight::ops::binding;

static constexpr auto dtypeCodes = std::to_array<std::pair<int64_t, DType>>({
    {0, DType::U8},          {1, DType::I8},          {2, DType::I16},
    {3, DType::I32},         {4, DType::I64},         {5, DType::F16},
    {6, DType::F32},         {7, DType::F64},         {8, DType::C32},
    {9, DType::C64},         {10, DType::C128},       {11, DType::Bool},
    {15, DType::BF16},       {23, DType::F8E5M2},     {24, DType::F8E4M3FN},
    {25, DType::F8E5M2FNUZ}, {26, DType::F8E4M3FNUZ}, {44, DType::F8E8M0FNU},
    {45, DType::F4E2M1FNx2},
});

std::optional<DType> ops::decodeDType(int64_t code) {
  auto found = std::ranges::find(dtypeCodes, code, &std::pair<int64_t, DType>::first);
  return found == dtypeCodes.end() ? std::nullopt : std::optional(found->second);
}

int64_t ops::encodeDType(DType dtype) {
  return std::ranges::find(dtypeCodes, dtype, &std::pair<int64_t, DType>::second)->first;
}

[[noreturn]] static void failAsNotConstant(Argument argument) {
  fail("'{}' must be known when the program is compiled, but it is {}", argument.name,
       argument.value);
}

/// Stands for the conversion to a `T`.
template <typename T>
using As = std::type_identity<T>;

static Operand convert(As<Operand>, Argument argument) {
  if (std::holds_alternative<std::shared_ptr<Object>>(argument.value))
    fail("'{}' is a quantised tensor, which is not supported here; dequantize it first",
         argument.name);
  return toOperand(argument.value);
}

static Tensor convert(As<Tensor>, Argument argument) { return convert(As<Operand>(), argument); }

static SymInt convert(As<SymInt>, Argument argument) {
  if (const auto *integer = std::get_if<SymInt>(&argument.value))
    return *integer;
  if (const auto *condition = std::get_if<SymBool>(&argument.value))
    return condition->asInt();
  return getGraph().readInteger(std::get<RuntimeNumber>(argument.value).tensor.read(), anyInteger);
}

static int64_t convert(As<int64_t>, Argument argument) {
  if (std::optional<int64_t> constant = convert(As<SymInt>(), argument).getConstant())
    return *constant;
  failAsNotConstant(argument);
}

static bool convert(As<bool>, Argument argument) { return convert(As<int64_t>(), argument) != 0; }

static double convert(As<double>, Argument argument) {
  if (std::optional<double> constant = toOperand(argument.value).getKnownFloat())
    return *constant;
  failAsNotConstant(argument);
}

static DType convert(As<DType>, Argument argument) {
  int64_t code = convert(As<int64_t>(), argument);
  if (std::optional<DType> dtype = decodeDType(code))
    return *dtype;
  fail("the dtype with code {} is not supported", code);
}

static MemoryFormat convert(As<MemoryFormat>, Argument argument) {
  int64_t code = convert(As<int64_t>(), argument);
  if (code < 0 || code > int64_t(MemoryFormat::ChannelsLast3D))
    fail("there is no memory format with code {}", code);
  return MemoryFormat(code);
}

static std::string convert(As<std::string>, Argument argument) {
  return std::get<std::string>(argument.value);
}

static Value convert(As<Value>, Argument argument) { return argument.value; }

static std::string_view getBases(As<Tensor>) { return "Tensor"; }
static std::string_view getBases(As<Operand>) { return "Tensor Scalar float int bool"; }
static std::string_view getBases(As<SymInt>) { return "SymInt int"; }
static std::string_view getBases(As<int64_t>) { return "SymInt int"; }
static std::string_view getBases(As<bool>) { return "bool"; }
static std::string_view getBases(As<double>) { return "float Scalar"; }
static std::string_view getBases(As<DType>) { return "ScalarType"; }
static std::string_view getBases(As<MemoryFormat>) { return "MemoryFormat"; }
static std::string_view getBases(As<std::string>) { return "str"; }
static std::string_view getBases(As<Value>) { return "t"; }

template <typename T>
Accepted Parameter<T>::getAccepted() {
  return {getBases(As<T>())};
}

template <typename T>
T Parameter<T>::convert(Argument argument) {
  return ::convert(As<T>(), argument);
}

template struct binding::Parameter<Tensor>;
template struct binding::Parameter<Operand>;
template struct binding::Parameter<SymInt>;
template struct binding::Parameter<int64_t>;
template struct binding::Parameter<bool>;
template struct binding::Parameter<double>;
template struct binding::Parameter<DType>;
template struct binding::Parameter<MemoryFormat>;
template struct binding::Parameter<std::string>;
template struct binding::Parameter<Value>;

Gradients ops::keepWanted(const std::vector<bool> &isWanted, const TensorTriple &gradients) {
  require(isWanted.size() == 3, "expected an output mask of 3 items");
  auto keep = [&](int index, const Tensor &grad) {
    return isWanted[index] ? OptionalTensor(grad) : std::nullopt;
  };
  const auto &[input, weight, bias] = gradients;
  return {keep(0, input), keep(1, weight), keep(2, bias)};
}

Value binding::toValue(const Tensor &tensor) { return tensor; }
Value binding::toValue(SymInt value) { return value; }
Value binding::toValue(SymBool value) { return value; }

Value binding::toValue(const std::optional<Tensor> &tensor) {
  return tensor ? Value(*tensor) : Value(None());
}

Value binding::toValue(const std::vector<Tensor> &tensors) {
  return std::make_shared<std::vector<Value>>(tensors.begin(), tensors.end());
}

Value binding::toValue(const Shape &values) {
  return std::make_shared<std::vector<Value>>(values.begin(), values.end());
}

Value binding::toValue(DType dtype) {
  return SymInt(std::ranges::find(dtypeCodes, dtype, &std::pair<int64_t, DType>::second)->first);
}
