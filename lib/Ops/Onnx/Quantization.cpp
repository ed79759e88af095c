/// The conversions between floats and codes. They are plain arithmetic, in which later passes find
/// the products of bytes and the weights that stay quantised.
#include "../ATen/QuantizedTensor.h"
#include "Quantized.h"

namespace rushlight::ops::onnx {

static bool isZero(const Tensor &tensor) {
  std::optional<std::vector<double>> known = findFloats(tensor);
  return known && std::ranges::count(*known, 0) == std::ssize(*known);
}

static OptionalTensor getOnlyZero(const OptionalTensor &zero) {
  return zero ? OptionalTensor(getOnlyElement(*zero)) : std::nullopt;
}

Quantized Quantized::perTensor(const Tensor &codes, const Tensor &scale,
                               const OptionalTensor &zero) {
  require(isByte(codes.getDType()), "expected a tensor of i8 or u8, got {}", codes);
  return {codes, getOnlyElement(scale), getOnlyZero(zero)};
}

Tensor Quantized::dequantize() const {
  return center(codes, zero, DType::F32) * scale.to(DType::F32);
}

Tensor center(const Tensor &codes, const OptionalTensor &zero, DType dtype) {
  if (zero)
    requireSameDType(codes, *zero);
  return zero && !isZero(*zero) ? codes.to(dtype) - zero->to(dtype) : codes.to(dtype);
}

static Tensor roundWithin(const Tensor &steps, const OptionalTensor &zero, Range range,
                          DType dtype) {
  Tensor rounded = apply(MapKind::RoundEven, {widenFloat(steps)});
  return clamp(zero ? rounded + zero->to(rounded.getDType()) : rounded, range.min, range.max)
      .to(dtype);
}

/// The integers that an element type holds. `code` tells those apart that share a dtype.
static Range getCodeRange(DType dtype, std::optional<int64_t> code) {
  // clang-format off
  switch (code.value_or(0)) {
  case UInt2:  return {0, 3};
  case Int2:   return {-2, 1};
  case UInt4:  return {0, 15};
  case Int4:   return {-8, 7};
  case UInt16: return {0, UINT16_MAX};
  default:     break;
  }
  // clang-format on
  require(isByte(dtype) || dtype == DType::I16, "cannot quantise to {}", dtype);
  auto lowest = int64_t(*getLowest(dtype).getKnownFloat());
  return {lowest, dtype == DType::U8 ? UINT8_MAX : -lowest - 1};
}

Tensor roundToCodes(const Tensor &steps, const OptionalTensor &zero, DType dtype) {
  return roundWithin(steps, zero, getCodeRange(dtype, std::nullopt), dtype);
}

Tensor quantize(const Tensor &x, const Tensor &scale, const OptionalTensor &zero, DType dtype) {
  return roundToCodes(x / getOnlyElement(scale), getOnlyZero(zero),
                      zero ? zero->getDType() : dtype);
}

Quantized quantizeDynamically(const Tensor &input) {
  Tensor x = widenFloat(input);
  Axes all = getAxisRange(x.getRank());
  Tensor low = minimum(reduce(Combiner::Min, x, all), 0), high = maximum(amax(x, all), 0);
  Tensor scale = where(equal(low, high), 1, (high - low) / UINT8_MAX);
  Tensor zero = roundToCodes(-low / scale, std::nullopt, DType::U8);
  return {quantize(x, scale, zero, DType::U8), scale, zero};
}

Tensor alignToCodes(const Tensor &parameter, const Shape &sizes, int64_t axis, int64_t blockSize) {
  require(blockSize >= 0, "the block size must not be negative, got {}", SymInt(blockSize));
  if (parameter.getElementCount() == 1)
    return reshape(parameter, {});
  auto rank = int64_t(sizes.size());
  require(-rank <= axis && axis < rank, "the axis {} is out of range for sizes {}", SymInt(axis),
          sizes);
  axis = axis < 0 ? axis + rank : axis;
  constexpr std::string_view name = "the scales and zero points";
  if (blockSize == 0)
    return reshape(matchSizes(parameter, {sizes[axis]}, name),
                   withSize(Shape(rank, 1), axis, sizes[axis]));
  SymInt blocks = ceilDiv(sizes[axis], blockSize);
  Shape whole = withSize(sizes, axis, blocks * blockSize);
  requireValidSizes(whole);
  Tensor split = unsqueeze(matchSizes(parameter, withSize(sizes, axis, blocks), name), axis + 1);
  Tensor spread = broadcastTo(split, withSize(split.getSizes(), axis + 1, blockSize));
  return slice(reshape(spread, whole), axis, 0, sizes[axis]);
}

static Tensor quantizeLinear(const Tensor &x, const Tensor &scale, const OptionalTensor &givenZero,
                             int64_t axis, int64_t blockSize, int64_t outputCode, int64_t precision,
                             bool saturates) {
  int64_t code = givenZero    ? getElementCode(*givenZero)
                 : outputCode ? outputCode
                              : *encodeElementType(DType::U8);
  require(outputCode == 0 || code == outputCode,
          "output_dtype differs from the type of the zero point");
  DType dtype = decodeElementType(code);
  DType division = precision                   ? decodeElementType(precision)
                   : isFloat(scale.getDType()) ? scale.getDType()
                                               : DType::F32;
  require(isFloat(division), "expected a floating-point precision, got {}", division);
  Tensor steps = x.to(division) / alignToCodes(scale.to(division), x.getSizes(), axis, blockSize);
  OptionalTensor zero;
  if (givenZero)
    zero = alignToCodes(*givenZero, x.getSizes(), axis, blockSize);
  if (isInteger(dtype))
    return holdAs(roundWithin(steps, zero, getCodeRange(dtype, code), dtype), code);
  require(isMinifloat(dtype), "cannot quantise to {}", dtype);
  return convertElements(zero ? widen(steps) + zero->to(DType::F32) : steps, code, saturates);
}

static Tensor dequantizeLinear(const Tensor &x, const Tensor &scale, const OptionalTensor &zero,
                               int64_t axis, int64_t blockSize, int64_t outputCode) {
  DType dtype = outputCode ? decodeElementType(outputCode) : scale.getDType();
  require(isFloat(dtype), "expected to give a floating-point type, got {}", dtype);
  auto align = [&](const Tensor &given) {
    return alignToCodes(given, x.getSizes(), axis, blockSize);
  };
  return Quantized{x, align(scale), zero ? OptionalTensor(align(*zero)) : std::nullopt}
      .dequantize()
      .to(dtype);
}

template <>
void registerFamily<"Quantization">(Registry &ops) {
  ops.add(10,
          "QuantizeLinear(Tensor x, Tensor y_scale, Tensor? y_zero_point, *, int axis=1, int "
          "block_size=0, int output_dtype=0, int precision=0, bool saturate=1)",
          quantizeLinear);
  ops.add(10,
          "DequantizeLinear(Tensor x, Tensor x_scale, Tensor? x_zero_point, *, int axis=1, int "
          "block_size=0, int output_dtype=0)",
          dequantizeLinear);
  ops.add(11, "DynamicQuantizeLinear(Tensor x)", [](const Tensor &x) {
    auto [codes, scale, zero] = quantizeDynamically(x);
    return TensorTriple(codes, scale, *zero);
  });
  ops.add(1,
          "com.microsoft::QuantizeLinear(Tensor x, Tensor y_scale, Tensor? y_zero_point, *, int "
          "axis=1)",
          [](const Tensor &x, const Tensor &scale, const OptionalTensor &zero, int64_t axis) {
            return quantizeLinear(x, scale, zero, axis, /*blockSize=*/0, /*outputCode=*/0,
                                  /*precision=*/0, /*saturates=*/true);
          });
  ops.add(1,
          "com.microsoft::DequantizeLinear(Tensor x, Tensor x_scale, Tensor? x_zero_point, *, int "
          "axis=1)",
          [](const Tensor &x, const Tensor &scale, const OptionalTensor &zero, int64_t axis) {
            return dequantizeLinear(x, scale, zero, axis, /*blockSize=*/0, /*outputCode=*/0);
          });
}

} // namespace rushlight::ops::onnx
