#include "QuantizedTensor.h"

#include "../Schema.h"
#include "Compose.h"

using namespace rushlight;
using namespace rushlight::ops;

namespace {
struct LinearParameters : Object {
  LinearParameters(Tensor weight, OptionalTensor bias)
      : weight(std::move(weight)), bias(std::move(bias)) {}

  /// Dequantised.
  Tensor weight;
  OptionalTensor bias;
};

/// The dtype of the codes of a quantised dtype.
struct CodeType {
  DType dtype;
};
} // namespace

template <typename T>
static const T *findObject(const Value &value) {
  const auto *object = std::get_if<std::shared_ptr<Object>>(&value);
  return object ? dynamic_cast<const T *>(object->get()) : nullptr;
}

const QuantizedTensor *ops::findQuantized(const Value &value) {
  return findObject<QuantizedTensor>(value);
}

template <>
struct binding::Parameter<QuantizedTensor> {
  static Accepted getAccepted() { return {"Tensor"}; }
  static QuantizedTensor convert(Argument argument) {
    if (const QuantizedTensor *tensor = findQuantized(argument.value))
      return *tensor;
    fail("expected '{}' to be a quantised tensor, got {}", argument.name, argument.value);
  }
};

template <>
struct binding::Parameter<LinearParameters> {
  static Accepted getAccepted() {
    return {"__torch__.torch.classes.quantized.LinearPackedParamsBase"};
  }
  static LinearParameters convert(Argument argument) {
    if (const auto *parameters = findObject<LinearParameters>(argument.value))
      return *parameters;
    fail("expected '{}' to be the packed weight of a linear layer", argument.name);
  }
};

template <>
struct binding::Parameter<CodeType> {
  static Accepted getAccepted() { return {"ScalarType"}; }
  static CodeType convert(Argument argument) {
    int64_t code = Parameter<int64_t>::convert(argument);
    require(code >= 12 && code <= 14, "expected the dtype qint8, quint8 or qint32, got code {}",
            code);
    return {code == 12 ? DType::I8 : code == 13 ? DType::U8 : DType::I32};
  }
};

static Value wrap(const Tensor &codes, const Tensor &scale, const Tensor &zero) {
  require(isInteger(codes.getDType()) && codes.getDType() != DType::I64,
          "expected codes of 8 to 32 bits, got {}", codes);
  require(isInteger(zero.getDType()), "expected whole zero points, got {}", zero);
  return std::make_shared<QuantizedTensor>(codes.copy(), scale.to(DType::F64).copy(),
                                           zero.to(DType::I64).copy());
}

static Value wrapTensor(const Tensor &codes, const Operand &scale, const Operand &zero) {
  return wrap(codes, getOnlyElement(scale), getOnlyElement(zero));
}

static Value wrapChannels(const Tensor &codes, const Tensor &scales, const Tensor &zeros,
                          int64_t dim) {
  return wrap(codes, alongAxis(scales, codes, dim), alongAxis(zeros, codes, dim));
}

static Value quantize(const Tensor &self, const Tensor &scale, const Tensor &zero, DType dtype) {
  require(self.getDType() == DType::F32, "expected a tensor of dtype f32, got {}", self);
  int64_t least = getLowest(dtype).getKnownInteger()->getConstantTerm();
  // An f32 does not hold every code of 32 bits.
  Tensor steps = apply(MapKind::RoundEven, {self * (1 / scale.to(DType::F32))})
                     .to(isByte(dtype) ? DType::F32 : DType::F64);
  return wrap(clamp(steps + zero, least, dtype == DType::U8 ? 255 : -least - 1).to(dtype), scale,
              zero);
}

static Value makeQuantized(const Tensor &self, const Operand &scale, const Operand &zero,
                           CodeType type) {
  return quantize(self, getOnlyElement(scale), getOnlyElement(zero), type.dtype);
}

static Value makeQuantizedByChannels(const Tensor &self, const Tensor &scales, const Tensor &zeros,
                                     int64_t dim, CodeType type) {
  return quantize(self, alongAxis(scales, self, dim), alongAxis(zeros, self, dim), type.dtype);
}

static Tensor center(const QuantizedTensor &self, DType dtype) {
  Tensor codes = self.codes.to(dtype);
  return self.zero.getKnownFloat() == 0 ? codes : codes - self.zero.to(dtype);
}

static Tensor dequantize(const QuantizedTensor &self) {
  return center(self, DType::F32) * self.scale.to(DType::F32);
}

static Value getParameter(const Tensor &parameter) {
  require(parameter.getRank() == 0, "the tensor is quantised by channels");
  return callForAll("aten.item", {parameter}).front();
}

static Value packLinear(const QuantizedTensor &weight, const OptionalTensor &bias) {
  requireRank(weight.codes, 2, "the weight");
  return std::make_shared<LinearParameters>(dequantize(weight),
                                            bias ? OptionalTensor(bias->copy()) : std::nullopt);
}

template <bool HasRelu>
static Value quantizedLinear(const QuantizedTensor &input, const LinearParameters &parameters,
                             const Operand &scale, const Operand &zero) {
  Tensor result = callOp("aten.linear",
                         {dequantize(input), parameters.weight, binding::toValue(parameters.bias)});
  return quantize(HasRelu ? maximum(result, 0) : result, scale, zero, input.codes.getDType());
}

/// The ops that do to the codes what they would do to the values.
static constexpr std::string_view opsOfAnyScales =
    "clone contiguous detach dim numel size sym_size";
static constexpr std::string_view opsOfOneScale =
    "expand flatten max_pool1d max_pool2d max_pool3d permute reshape select slice squeeze t "
    "transpose unflatten unsqueeze view";

std::optional<std::vector<Value>> ops::callOnQuantized(const Definition &definition,
                                                       const std::vector<Value> &given) {
  const Schema &schema = definition.schema;
  // torch-mlir leaves the sums of a fused product plain, and then asks for their codes.
  if (schema.name == "aten.int_repr" && given.size() == 1)
    if (const auto *sums = std::get_if<Tensor>(&given[0]); sums && sums->getDType() == DType::I32)
      return std::vector<Value>{sums->copy()};
  if (definition.isInPlace || std::ranges::none_of(given, findQuantized))
    return std::nullopt;
  std::vector<Value> operands = given;
  if (schema.isOneOf("bmm convolution matmul mm")) {
    for (Value &operand : operands)
      if (const QuantizedTensor *factor = findQuantized(operand))
        operand = center(*factor, DType::I32);
    return call(definition, operands);
  }
  const QuantizedTensor *first = findQuantized(operands[0]);
  if (!first)
    return std::nullopt;
  QuantizedTensor self = *first;
  if (schema.isOneOf("relu"))
    return std::vector{
        wrap(maximum(self.codes, self.zero.to(self.codes.getDType())), self.scale, self.zero)};
  if (!schema.isOneOf(opsOfAnyScales) &&
      !(self.scale.getRank() == 0 && schema.isOneOf(opsOfOneScale) && schema.overload != ".dtype"))
    return std::nullopt;
  operands[0] = self.codes;
  std::vector<Value> results = call(definition, operands);
  if (const auto *codes = std::get_if<Tensor>(&results[0]))
    results[0] = wrap(*codes, self.scale, self.zero);
  return results;
}

template <>
void ops::registerFamily<"QuantizedTensor">(OpRegistry &ops) {
  ops.add(
      "aten::_make_per_tensor_quantized_tensor(Tensor self, float scale, int zero_point) -> Tensor",
      wrapTensor);
  ops.add("aten::_make_per_channel_quantized_tensor(Tensor self, Tensor scale, Tensor zero_point, "
          "int axis) -> Tensor",
          wrapChannels);
  ops.add("aten::quantize_per_tensor(Tensor self, float scale, int zero_point, ScalarType dtype) "
          "-> Tensor",
          makeQuantized);
  ops.add("aten::quantize_per_tensor.tensor_qparams(Tensor self, Tensor scale, Tensor zero_point, "
          "ScalarType dtype) -> Tensor",
          makeQuantized);
  ops.add("aten::quantize_per_channel(Tensor self, Tensor scales, Tensor zero_points, int axis, "
          "ScalarType dtype) -> Tensor",
          makeQuantizedByChannels);
  ops.add("aten::dequantize.self(Tensor self) -> Tensor", dequantize);
  ops.add("aten::dequantize.tensor(Tensor qtensor) -> Tensor", dequantize);
  ops.add("aten::int_repr(Tensor self) -> Tensor",
          [](const QuantizedTensor &self) { return self.codes; });
  ops.add("aten::q_scale(Tensor self) -> float",
          [](const QuantizedTensor &self) { return getParameter(self.scale); });
  ops.add("aten::q_zero_point(Tensor self) -> int",
          [](const QuantizedTensor &self) { return getParameter(self.zero); });
  ops.add("quantized::linear_prepack(Tensor W, Tensor? B=None) -> "
          "__torch__.torch.classes.quantized.LinearPackedParamsBase W_prepack",
          packLinear);
  ops.add("quantized::linear(Tensor X, __torch__.torch.classes.quantized.LinearPackedParamsBase "
          "W_prepack, float Y_scale_i, int Y_zero_point_i) -> Tensor Y",
          quantizedLinear<false>);
  ops.add(
      "quantized::linear_relu(Tensor X, __torch__.torch.classes.quantized.LinearPackedParamsBase "
      "W_prepack, float Y_scale_i, int Y_zero_point_i) -> Tensor Y",
      quantizedLinear<true>);
}
