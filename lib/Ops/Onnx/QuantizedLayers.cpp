/// The ops that take codes: ONNX's own, and those that ONNX Runtime's quantiser and optimizer
/// write.
#include "../ATen/QuantizedTensor.h"
#include "Layers.h"
#include "Quantized.h"

namespace rushlight::ops::onnx {

static void requireBytes(const Tensor &codes) {
  require(isByte(codes.getDType()), "expected a tensor of i8 or u8, got {}", codes);
}

/// A vector on the left of a product has a parameter for each row, and on the right for each
/// column.
static Tensor alignToMatrix(const Tensor &parameter, const Tensor &codes, bool isLeft) {
  if (parameter.getRank() <= 1 || parameter.getElementCount() == 1)
    return alignToCodes(parameter, codes.getSizes(), isLeft ? -2 : -1);
  require(parameter.getSize(isLeft ? -1 : -2) == 1,
          "the parameters {} must not change along the summed axis", parameter);
  return parameter;
}

static Tensor matMulInteger(const Tensor &a, const Tensor &b, const OptionalTensor &aZero,
                            const OptionalTensor &bZero) {
  auto centerMatrix = [](const Tensor &codes, const OptionalTensor &zero, bool isLeft) {
    requireBytes(codes);
    return center(codes, zero ? OptionalTensor(alignToMatrix(*zero, codes, isLeft)) : zero,
                  DType::I32);
  };
  return aten("matmul", centerMatrix(a, aZero, true), centerMatrix(b, bZero, false));
}

/// What a step of the integer sums of a product stands for.
static Tensor getProductScale(const Quantized &a, const Quantized &b) {
  return alignToMatrix(a.scale, a.codes, true).to(DType::F32) *
         alignToMatrix(b.scale, b.codes, false).to(DType::F32);
}

Tensor multiplyQuantized(const Quantized &a, const Quantized &b) {
  return matMulInteger(a.codes, b.codes, a.zero, b.zero).to(DType::F32) * getProductScale(a, b);
}

/// From sums to the codes of the output, with one multiplication.
static Tensor requantize(const Tensor &sums, const Tensor &sumScale, const Tensor &scale,
                         const Tensor &zero) {
  return roundToCodes(sums.to(DType::F32) * (sumScale / getOnlyElement(scale).to(DType::F32)),
                      getOnlyElement(zero), zero.getDType());
}

static Tensor qLinearMatMul(const Tensor &a, const Tensor &aScale, const Tensor &aZero,
                            const Tensor &b, const Tensor &bScale, const Tensor &bZero,
                            const Tensor &scale, const Tensor &zero) {
  return requantize(matMulInteger(a, b, aZero, bZero),
                    getProductScale({a, aScale, aZero}, {b, bScale, bZero}), scale, zero);
}

static Tensor qGemm(const Tensor &a, const Tensor &aScale, const Tensor &aZero, const Tensor &b,
                    const Tensor &bScale, const Tensor &bZero, const OptionalTensor &bias,
                    const OptionalTensor &scale, const OptionalTensor &zero, double alpha,
                    bool transposesA, bool transposesB) {
  requireRank(a, 2, "A");
  requireRank(b, 2, "B");
  require(scale.has_value() == zero.has_value(), "y_scale and y_zero_point go together");
  Quantized left = Quantized::perTensor(transposesA ? transpose(a, 0, 1) : a, aScale, aZero),
            right{transposesB ? transpose(b, 0, 1) : b, bScale, bZero};
  Tensor sums = matMulInteger(left.codes, right.codes, left.zero, right.zero);
  if (bias) {
    requireSameDType(sums, *bias);
    sums = sums + broadcastTo(*bias, sums.getSizes());
  }
  Tensor sumScale = ops::scale(getProductScale(left, right), alpha);
  return scale ? requantize(sums, sumScale, *scale, *zero) : sums.to(DType::F32) * sumScale;
}

static Tensor matMulIntegerToFloat(const Tensor &a, const Tensor &b, const Tensor &aScale,
                                   const Tensor &bScale, const OptionalTensor &aZero,
                                   const OptionalTensor &bZero, const OptionalTensor &bias) {
  Tensor product = multiplyQuantized({a, aScale, aZero}, {b, bScale, bZero});
  if (bias)
    product = product + widenFloat(matchSizes(*bias, {product.getSize(-1)}, "the bias"));
  return product.to(bScale.getDType());
}

static Tensor dynamicQuantizeMatMul(const Tensor &a, const Tensor &b, const Tensor &bScale,
                                    const OptionalTensor &bZero, const OptionalTensor &bias) {
  auto [codes, scale, zero] = quantizeDynamically(a);
  return matMulIntegerToFloat(codes, b, scale, bScale, zero, bZero, bias);
}

static Tensor centerImage(const Tensor &x, const OptionalTensor &zero, DType dtype) {
  requireBytes(x);
  return center(x, zero ? OptionalTensor(getOnlyElement(*zero)) : zero, dtype);
}

static Tensor centerFilters(const Tensor &w, const OptionalTensor &zero, DType dtype) {
  requireBytes(w);
  return center(w, zero ? OptionalTensor(alignToCodes(*zero, w.getSizes(), 0)) : zero, dtype);
}

static Tensor convInteger(const Tensor &x, const Tensor &w, const OptionalTensor &xZero,
                          const OptionalTensor &wZero, const std::string &autoPad,
                          const Shape &dilations, SymInt groups, const Shape &kernel,
                          const Shape &pads, const Shape &strides) {
  return convolve(centerImage(x, xZero, DType::I32), centerFilters(w, wZero, DType::I32),
                  std::nullopt, autoPad, dilations, groups, kernel, pads, strides);
}

static Tensor qLinearConv(const Tensor &x, const Tensor &xScale, const Tensor &xZero,
                          const Tensor &w, const Tensor &wScale, const Tensor &wZero,
                          const Tensor &scale, const Tensor &zero, const OptionalTensor &bias,
                          const std::string &autoPad, const Shape &dilations, SymInt groups,
                          const Shape &kernel, const Shape &pads, const Shape &strides) {
  // In floats, which a later pass makes integers wherever those are faster.
  Tensor sums = convolve(centerImage(x, xZero, DType::F32), centerFilters(w, wZero, DType::F32),
                         bias ? OptionalTensor(bias->to(DType::F32)) : bias, autoPad, dilations,
                         groups, kernel, pads, strides);
  return requantize(sums, getOnlyElement(xScale) * alignToCodes(wScale, sums.getSizes(), 1), scale,
                    zero);
}

/// Its weights are [directions, inputs, gates], and stay quantised. Its activations are not
/// rounded.
static TensorTriple dynamicQuantizeLstm(const Tensor &x, const Tensor &w, const Tensor &r,
                                        const OptionalTensor &bias, const OptionalTensor &lengths,
                                        const OptionalTensor &hidden, const OptionalTensor &memory,
                                        const OptionalTensor &peepholes, const Tensor &wScale,
                                        const Tensor &wZero, const Tensor &rScale,
                                        const Tensor &rZero, const std::vector<double> &alphas,
                                        const std::vector<double> &betas,
                                        const std::vector<std::string> &activations,
                                        std::optional<double> clip, const std::string &direction,
                                        std::optional<SymInt> width, bool couplesGates) {
  auto decode = [](const Tensor &codes, const Tensor &scale, const Tensor &zero) {
    requireRank(codes, 3, "each weight");
    auto align = [](const Tensor &given) {
      return unsqueeze(given.getRank() == 1 ? unsqueeze(given, 1) : given, 1);
    };
    return transpose(Quantized{codes, align(scale), align(zero)}.dequantize(), 1, 2);
  };
  return runLstm(x, decode(w, wScale, wZero), decode(r, rScale, rZero), bias, lengths, hidden,
                 memory, peepholes, alphas, betas, activations, clip, direction, width,
                 /*isBatchFirst=*/false, couplesGates);
}

// The rest dequantise their operands, compute in f32, and quantise the result.

static Tensor dequantize(const Tensor &x, const Tensor &scale, const OptionalTensor &zero) {
  return Quantized::perTensor(x, scale, zero).dequantize();
}

template <MapKind Kind>
static Tensor qLinearBinary(const Tensor &a, const Tensor &aScale, const OptionalTensor &aZero,
                            const Tensor &b, const Tensor &bScale, const OptionalTensor &bZero,
                            const Tensor &scale, const OptionalTensor &zero) {
  return quantize(apply(Kind, {dequantize(a, aScale, aZero), dequantize(b, bScale, bZero)}), scale,
                  zero, a.getDType());
}

static Tensor qLinearWhere(const Tensor &condition, const Tensor &x, const Tensor &xScale,
                           const Tensor &xZero, const Tensor &y, const Tensor &yScale,
                           const Tensor &yZero, const Tensor &scale, const Tensor &zero) {
  return quantize(where(condition, dequantize(x, xScale, xZero), dequantize(y, yScale, yZero)),
                  scale, zero, x.getDType());
}

static Tensor qLinearConcat(const Tensor &scale, const Tensor &zero,
                            const std::vector<Tensor> &inputs, int64_t axis) {
  require(!inputs.empty() && inputs.size() % 3 == 0,
          "expected a tensor, a scale and a zero point for each part");
  std::vector<Tensor> parts;
  for (size_t first = 0; first < inputs.size(); first += 3)
    parts.push_back(dequantize(inputs[first], inputs[first + 1], inputs[first + 2]));
  return quantize(concatenate(parts, parts[0].getAxis(axis)), scale, zero, zero.getDType());
}

static Tensor qLinearSigmoid(const Tensor &x, const Tensor &xScale, const OptionalTensor &xZero,
                             const Tensor &scale, const OptionalTensor &zero) {
  return quantize(sigmoid(dequantize(x, xScale, xZero)), scale, zero, x.getDType());
}

static Tensor qLinearLeakyRelu(const Tensor &x, const Tensor &xScale, const OptionalTensor &xZero,
                               const Tensor &scale, const OptionalTensor &zero, double alpha) {
  return quantize(aten("leaky_relu", dequantize(x, xScale, xZero), alpha), scale, zero,
                  x.getDType());
}

static Tensor qLinearSoftmax(const Tensor &x, const Tensor &xScale, const OptionalTensor &xZero,
                             const Tensor &scale, const Tensor &zero, int64_t axis, int64_t opset) {
  constexpr int64_t firstOpsetWithOneAxis = 13;
  Axes axes = x.getAxes({axis});
  if (opset < firstOpsetWithOneAxis)
    axes = getAxisRange(x.getAxis(axis), x.getRank());
  return quantize(Softmax(dequantize(x, xScale, xZero), axes).getProbabilities(), scale, zero,
                  x.getDType());
}

static Tensor qLinearGlobalAveragePool(const Tensor &x, const Tensor &xScale, const Tensor &xZero,
                                       const Tensor &scale, const Tensor &zero,
                                       bool hasChannelsLast) {
  require(x.getRank() > 2, "expected a batch of images, got {}", x);
  Axes axes = getAxisRange(2 - hasChannelsLast, x.getRank() - hasChannelsLast);
  return quantize(mean(dequantize(x, xScale, xZero), axes, KeepDim), scale, zero, x.getDType());
}

static Tensor qLinearAveragePool(const Tensor &x, const Tensor &xScale, const OptionalTensor &xZero,
                                 const Tensor &scale, const OptionalTensor &zero,
                                 bool hasChannelsLast, const std::string &autoPad, bool roundsUp,
                                 bool countsPadding, const Shape &kernel, const Shape &pads,
                                 const Shape &strides) {
  int64_t channels = hasChannelsLast ? -1 : 1;
  Tensor pooled = averagePool(moveAxis(dequantize(x, xScale, xZero), channels, 1), autoPad,
                              roundsUp, countsPadding, /*dilations=*/{}, kernel, pads, strides);
  return quantize(moveAxis(pooled, 1, channels), scale, zero, x.getDType());
}

template <>
void registerFamily<"QuantizedLayers">(Registry &ops) {
  ops.add(10,
          "ConvInteger(Tensor x, Tensor w, Tensor? x_zero_point, Tensor? w_zero_point, *, str "
          "auto_pad=\"NOTSET\", int[] dilations=[], int group=1, int[] kernel_shape=[], int[] "
          "pads=[], int[] strides=[])",
          convInteger);
  ops.add(10, "MatMulInteger(Tensor A, Tensor B, Tensor? a_zero_point, Tensor? b_zero_point)",
          matMulInteger);
  ops.add(10,
          "QLinearConv(Tensor x, Tensor x_scale, Tensor x_zero_point, Tensor w, Tensor w_scale, "
          "Tensor w_zero_point, Tensor y_scale, Tensor y_zero_point, Tensor? B, *, str "
          "auto_pad=\"NOTSET\", int[] dilations=[], int group=1, int[] kernel_shape=[], int[] "
          "pads=[], int[] strides=[])",
          qLinearConv);
  ops.add(10,
          "QLinearMatMul(Tensor a, Tensor a_scale, Tensor a_zero_point, Tensor b, Tensor b_scale, "
          "Tensor b_zero_point, Tensor y_scale, Tensor y_zero_point)",
          qLinearMatMul);
  ops.add(1,
          "com.microsoft::DynamicQuantizeLSTM(Tensor X, Tensor W, Tensor R, Tensor? B, Tensor? "
          "sequence_lens, Tensor? initial_h, Tensor? initial_c, Tensor? P, Tensor W_scale, Tensor "
          "W_zero_point, Tensor R_scale, Tensor R_zero_point, *, float[] activation_alpha=[], "
          "float[] activation_beta=[], str[] activations=[], float? clip, str "
          "direction=\"forward\", int? hidden_size, bool input_forget=0)",
          dynamicQuantizeLstm);
  ops.add(1,
          "com.microsoft::DynamicQuantizeMatMul(Tensor A, Tensor B, Tensor b_scale, Tensor? "
          "b_zero_point, Tensor? bias)",
          dynamicQuantizeMatMul);
  ops.add(1,
          "com.microsoft::MatMulIntegerToFloat(Tensor A, Tensor B, Tensor a_scale, Tensor b_scale, "
          "Tensor? a_zero_point, Tensor? b_zero_point, Tensor? bias)",
          matMulIntegerToFloat);
  ops.add(
      1,
      "com.microsoft::QGemm(Tensor A, Tensor a_scale, Tensor a_zero_point, Tensor B, Tensor "
      "b_scale, Tensor b_zero_point, Tensor? C, Tensor? y_scale, Tensor? y_zero_point, *, float "
      "alpha=1.0, bool transA=0, bool transB=0)",
      qGemm);
  ops.add(1,
          "com.microsoft::QLinearAdd(Tensor A, Tensor A_scale, Tensor? A_zero_point, Tensor B, "
          "Tensor B_scale, Tensor? B_zero_point, Tensor C_scale, Tensor? C_zero_point)",
          qLinearBinary<MapKind::Add>);
  ops.add(
      1,
      "com.microsoft::QLinearAveragePool(Tensor X, Tensor x_scale, Tensor? x_zero_point, Tensor "
      "y_scale, Tensor? y_zero_point, *, bool channels_last=0, str auto_pad=\"NOTSET\", bool "
      "ceil_mode=0, bool count_include_pad=0, int[] kernel_shape, int[] pads=[], int[] strides=[])",
      qLinearAveragePool);
  ops.add(1,
          "com.microsoft::QLinearConcat(Tensor Y_scale, Tensor Y_zero_point, Tensor... inputs, *, "
          "int axis)",
          qLinearConcat);
  ops.add(1,
          "com.microsoft::QLinearGlobalAveragePool(Tensor X, Tensor x_scale, Tensor x_zero_point, "
          "Tensor y_scale, Tensor y_zero_point, *, bool channels_last=0)",
          qLinearGlobalAveragePool);
  ops.add(1,
          "com.microsoft::QLinearLeakyRelu(Tensor X, Tensor X_scale, Tensor? X_zero_point, Tensor "
          "Y_scale, Tensor? Y_zero_point, *, float alpha=0.01)",
          qLinearLeakyRelu);
  ops.add(1,
          "com.microsoft::QLinearMul(Tensor A, Tensor A_scale, Tensor? A_zero_point, Tensor B, "
          "Tensor B_scale, Tensor? B_zero_point, Tensor C_scale, Tensor? C_zero_point)",
          qLinearBinary<MapKind::Mul>);
  ops.add(1,
          "com.microsoft::QLinearSigmoid(Tensor X, Tensor X_scale, Tensor? X_zero_point, Tensor "
          "Y_scale, Tensor? Y_zero_point)",
          qLinearSigmoid);
  ops.add(1,
          "com.microsoft::QLinearSoftmax(Tensor X, Tensor X_scale, Tensor? x_zero_point, Tensor "
          "y_scale, Tensor y_zero_point, *, int axis=-1, int opset)",
          qLinearSoftmax);
  ops.add(1,
          "com.microsoft::QLinearWhere(Tensor condition, Tensor X, Tensor x_scale, Tensor "
          "x_zero_point, Tensor Y, Tensor y_scale, Tensor y_zero_point, Tensor z_scale, Tensor "
          "z_zero_point)",
          qLinearWhere);
}

} // namespace rushlight::ops::onnx
