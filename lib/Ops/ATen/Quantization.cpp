/// The `quantized_decomposed` ops, which keep quantized values in plain integer tensors. They
/// differ in the order of their roundings, and each follows its own.
#include "BlockDecoding.h"
#include "Elementary.h"
#include "QuantizedTensor.h"

using namespace rushlight;
using namespace rushlight::ops;

static Tensor saturate(const Tensor &x, const Operand &least, const Operand &greatest,
                       DType dtype) {
  require(isInteger(dtype), "expected an integer dtype, got {}", dtype);
  double lowest = *getLowest(dtype).getKnownFloat(),
         highest = dtype == DType::U8 ? 255 : -lowest - 1;
  require(least.getKnownFloat().value_or(0) >= lowest &&
              greatest.getKnownFloat().value_or(0) <= highest,
          "the range of the quantized values does not fit {}", dtype);
  return clamp(x, least, greatest).to(dtype);
}

static void requireQuantized(const Tensor &input, DType dtype) {
  require(input.getDType() == dtype, "expected a tensor of dtype {}, got {}", dtype, input);
}

Tensor ops::getOnlyElement(const Tensor &tensor) {
  require(eq(tensor.getElementCount(), 1), "expected a tensor of one element, got {}", tensor);
  return reshape(tensor, {});
}

/// The Python number in a tensor of one element.
static Operand toNumber(const Tensor &tensor) {
  return Operand::fromItem(
      getOnlyElement(tensor).to(isFloat(tensor.getDType()) ? DType::F64 : DType::I64));
}

static Tensor quantizeTensor(const Tensor &input, const Operand &scale, const Operand &zero,
                             const Operand &least, const Operand &greatest, DType dtype) {
  std::optional<double> known = scale.getKnownFloat();
  Operand inverse = known ? Operand(1 / *known) : toNumber(1 / toNumber(scale).to(DType::F64));
  return saturate(roundEven(widenFloat(input) * inverse) + toNumber(zero), toNumber(least),
                  toNumber(greatest), dtype);
}

static Tensor dequantizeTensor(const Tensor &input, const Operand &scale, const Operand &zero,
                               const Operand & /*least*/, const Operand & /*greatest*/, DType dtype,
                               OptionalDType result) {
  requireQuantized(input, dtype);
  Tensor codes = input.to(result.value_or(DType::F32));
  return (zero.getKnownFloat() == 0 ? codes : codes - toNumber(zero)) * toNumber(scale);
}

Tensor ops::alongAxis(const Tensor &values, const Tensor &input, int64_t dim) {
  SymInt size = input.getSize(dim);
  return reshape(matchSizes(flatten(values), {size}, "the parameters"),
                 withSize(Shape(input.getRank(), 1), input.getAxis(dim), size));
}

static Tensor quantizeChannels(const Tensor &input, const Tensor &scales, const Tensor &zeros,
                               int64_t dim, const Operand &least, const Operand &greatest,
                               DType dtype) {
  Tensor scaled = widenFloat(input) * (1.0 / alongAxis(scales, input, dim));
  return saturate(roundEven(scaled) + alongAxis(zeros, input, dim), least, greatest, dtype);
}

static Tensor dequantizeChannels(const Tensor &input, const Tensor &scales,
                                 const OptionalTensor &zeros, int64_t dim,
                                 const Operand & /*least*/, const Operand & /*greatest*/,
                                 DType dtype, OptionalDType result) {
  requireQuantized(input, dtype);
  Tensor centered = zeros ? input - alongAxis(*zeros, input, dim) : input;
  return (centered * alongAxis(scales, input, dim)).to(result.value_or(DType::F32));
}

static Tensor quantizeTokens(const Tensor &input, const Tensor &scales, const Tensor &zeros,
                             const Operand &least, const Operand &greatest, DType dtype) {
  requireFloat(input);
  return saturate(roundEven(input * (1.0 / scales) + zeros), least, greatest, dtype);
}

static Tensor dequantizeTokens(const Tensor &input, const Tensor &scales, const Tensor &zeros,
                               const Operand & /*least*/, const Operand & /*greatest*/,
                               DType /*dtype*/, DType result) {
  return ((input - zeros) * scales).to(result);
}

namespace {
/// A matrix whose rows are cut into groups, each of which has its own parameters.
struct Groups {
  Groups(const Tensor &input, SymInt length) {
    requireRank(input, 2, "the input");
    length = min(length, input.getSize(1));
    require(length > 0 && eq(floorMod(input.getSize(1), length), 0),
            "the rows of {} do not form groups of {}", input, length);
    values = reshape(input, {input.getSize(0), floorDiv(input.getSize(1), length), length});
  }

  Tensor align(const Tensor &parameters) const {
    Shape sizes = withSize(values.getSizes(), 2, 1);
    require(eq(parameters.getElementCount(), product(sizes)),
            "expected a parameter for each of {} groups, got {}", product(sizes), parameters);
    return reshape(parameters, sizes);
  }

  Tensor values;
};
} // namespace

static Tensor quantizeGroups(const Tensor &input, const Tensor &scales, const Tensor &zeros,
                             const Operand &least, const Operand &greatest, DType dtype,
                             SymInt length) {
  Groups groups(input, length);
  return reshape(quantizeTokens(groups.values, groups.align(scales), groups.align(zeros), least,
                                greatest, dtype),
                 input.getSizes());
}

static Tensor dequantizeGroups(const Tensor &input, const Tensor &scales,
                               const OptionalTensor &zeros, const Operand & /*least*/,
                               const Operand & /*greatest*/, DType /*dtype*/, SymInt length,
                               DType result) {
  Groups groups(input, length);
  Tensor centered = zeros ? groups.values - groups.align(*zeros) : groups.values;
  return reshape((centered * groups.align(scales)).to(result), input.getSizes());
}

/// The least and the greatest values over `axes`, which are kept, extended to include 0.
static TensorPair findRange(const Tensor &input, const Axes &axes) {
  requireFloat(input);
  require(countElements(input, axes) > 0, "{} has no elements to choose parameters for", input);
  return {minimum(reduce(Combiner::Min, input, axes, KeepDim), 0),
          maximum(amax(input, axes, KeepDim), 0)};
}

template <bool IsSymmetric>
static TensorPair chooseForTensor(const Tensor &input, int64_t least, int64_t greatest,
                                  double minScale, DType dtype) {
  require(least <= 0 && 0 <= greatest && least < greatest,
          "the quantized values must range over 0 and more, got {} to {}", least, greatest);
  auto [low, high] = findRange(input, getAxisRange(input.getRank()));
  double steps = double(greatest) - double(least);
  Tensor step = IsSymmetric ? maximum(-low, high) / (steps / 2) : (high - low) / steps;
  Tensor scale = reshape(maximum(step.to(DType::F32), minScale), {1});
  Tensor zero = IsSymmetric ? full({1}, dtype == DType::U8 ? 128 : 0, DType::I64)
                            : clamp(least - roundEven(reshape(low, {1}) / scale).to(DType::I32),
                                    least, greatest);
  return {scale.to(DType::F64), zero.to(DType::I64)};
}

static TensorPair chooseForTokens(const Tensor &input, DType dtype) {
  require(dtype == DType::I8, "expected the dtype i8, got {}", dtype);
  Tensor largest = std::get<1>(findRange(abs(input), input.getAxes({-1})));
  Tensor scales = maximum(input.getDType() == DType::F16 ? widen(largest) : largest, 1e-5) / 127;
  return {scales, full(scales.getSizes(), 0, scales.getDType())};
}

static TensorPair chooseForTokensAsymmetric(const Tensor &input, DType /*dtype*/) {
  constexpr int least = -128, greatest = 127;
  auto [low, high] = findRange(input, input.getAxes({-1}));
  Tensor scales = maximum((high - low) / (greatest - least), std::numeric_limits<float>::epsilon());
  Tensor lowSteps = low / scales, highSteps = high / scales;
  Tensor zeros = where((least + lowSteps) + (greatest + highSteps) > 0, least - lowSteps,
                       greatest - highSteps);
  return {scales.to(DType::F64), roundEven(clamp(zeros, least, greatest)).to(DType::I64)};
}

template <>
void ops::registerFamily<"Quantization">(OpRegistry &ops) {
  ops.add("rushlight::decode_blocks(Tensor blocks, str format) -> Tensor", decodeBlocks);
  ops.add("quantized_decomposed::choose_qparams.tensor(Tensor input, int quant_min, int quant_max, "
          "float eps, ScalarType dtype) -> (Tensor, Tensor)",
          chooseForTensor<false>);
  ops.add("quantized_decomposed::choose_qparams_symmetric.tensor(Tensor input, int quant_min, int "
          "quant_max, float eps, ScalarType dtype) -> (Tensor, Tensor)",
          chooseForTensor<true>);
  ops.add("quantized_decomposed::choose_qparams_per_token(Tensor input, ScalarType dtype) -> "
          "(Tensor, Tensor)",
          chooseForTokens);
  ops.add("quantized_decomposed::choose_qparams_per_token_asymmetric(Tensor input, ScalarType "
          "dtype) -> (Tensor, Tensor)",
          chooseForTokensAsymmetric);
  ops.add("quantized_decomposed::quantize_per_tensor(Tensor input, float scale, int zero_point, "
          "int quant_min, int quant_max, ScalarType dtype) -> Tensor",
          quantizeTensor);
  ops.add(
      "quantized_decomposed::dequantize_per_tensor(Tensor input, float scale, int zero_point, int "
      "quant_min, int quant_max, ScalarType dtype, *, ScalarType? out_dtype=None) -> Tensor",
      dequantizeTensor);
  ops.add("quantized_decomposed::quantize_per_tensor.tensor(Tensor input, Tensor scale, Tensor "
          "zero_point, int quant_min, int quant_max, ScalarType dtype) -> Tensor",
          quantizeTensor);
  ops.add("quantized_decomposed::dequantize_per_tensor.tensor(Tensor input, Tensor scale, Tensor "
          "zero_point, int quant_min, int quant_max, ScalarType dtype, *, ScalarType? "
          "out_dtype=None) -> Tensor",
          dequantizeTensor);
  ops.add("quantized_decomposed::quantize_per_tensor.tensor2(Tensor input, Tensor scale, Tensor "
          "zero_point, Tensor quant_min, Tensor quant_max, ScalarType dtype) -> Tensor",
          quantizeTensor);
  ops.add("quantized_decomposed::dequantize_per_tensor.tensor2(Tensor input, Tensor scale, Tensor "
          "zero_point, Tensor quant_min, Tensor quant_max, ScalarType dtype, *, ScalarType? "
          "out_dtype=None) -> Tensor",
          dequantizeTensor);
  ops.add("quantized_decomposed::quantize_per_channel(Tensor input, Tensor scales, Tensor "
          "zero_points, int axis, int quant_min, int quant_max, ScalarType dtype) -> Tensor",
          quantizeChannels);
  ops.add("quantized_decomposed::dequantize_per_channel(Tensor input, Tensor scales, Tensor? "
          "zero_points, int axis, int quant_min, int quant_max, ScalarType dtype, *, ScalarType? "
          "out_dtype=None) -> Tensor",
          dequantizeChannels);
  ops.add("quantized_decomposed::quantize_per_token(Tensor input, Tensor scales, Tensor "
          "zero_points, int quant_min, int quant_max, ScalarType dtype) -> Tensor",
          quantizeTokens);
  ops.add(
      "quantized_decomposed::dequantize_per_token(Tensor input, Tensor scales, Tensor zero_points, "
      "int quant_min, int quant_max, ScalarType dtype, ScalarType output_dtype) -> Tensor",
      dequantizeTokens);
  ops.add("quantized_decomposed::quantize_per_channel_group(Tensor input, Tensor scales, Tensor "
          "zero_points, int quant_min, int quant_max, ScalarType dtype, int group_size) -> Tensor",
          quantizeGroups);
  ops.add("quantized_decomposed::dequantize_per_channel_group(Tensor input, Tensor scales, Tensor? "
          "zero_points, int quant_min, int quant_max, ScalarType dtype, int group_size, ScalarType "
          "output_dtype) -> Tensor",
          dequantizeGroups);
}
