/// The norms, activations and products that ONNX Runtime's optimizer fuses. Each is taken apart
/// again, as fusion here needs no names.
#include "../ATen/Statistics.h"
#include "Layers.h"
#include "Quantized.h"

namespace rushlight::ops::onnx {

/// Adds a vector along the last axis, in the compute type.
static Tensor addBias(const Tensor &x, const OptionalTensor &bias) {
  return applyAffine(widenFloat(x), std::nullopt, bias, {x.getSize(-1)});
}

static Tensor gelu(const Tensor &x) { return aten("gelu", x); }

static Tensor fastGelu(const Tensor &x, const OptionalTensor &bias) {
  return aten("gelu", addBias(x, bias), "tanh").to(x.getDType());
}

static Tensor quickGelu(const Tensor &input, double alpha) {
  Tensor x = widenFloat(input);
  return (alpha == 1 ? aten("silu", x) : x * sigmoid(x * alpha)).to(input.getDType());
}

static Tensor biasSplitGelu(const Tensor &input, const Tensor &bias) {
  Tensor x = addBias(input, bias);
  SymInt half = floorDiv(x.getSize(-1), 2);
  require(eq(2 * half, x.getSize(-1)), "the last axis of {} must have an even size", input);
  return (slice(x, -1, 0, half) * gelu(slice(x, -1, half, half))).to(input.getDType());
}

/// Of a widened tensor along its last axis: the result, the mean and the inverse deviation.
static TensorTriple applyLayerNorm(const Tensor &x, const Tensor &gamma, const OptionalTensor &beta,
                                   double epsilon) {
  std::vector<Value> results =
      callAtenForAll("native_layer_norm", x, Shape{x.getSize(-1)}, gamma.to(x.getDType()),
                     beta ? OptionalTensor(beta->to(x.getDType())) : beta, epsilon);
  return {std::get<Tensor>(results[0]), std::get<Tensor>(results[1]), std::get<Tensor>(results[2])};
}

static TensorPair simplifiedLayerNorm(const Tensor &input, const Tensor &scale, int64_t axis,
                                      double epsilon, DType stashType) {
  Tensor x = widenFloat(input);
  Tensor inverse = getInverseRootMeanSquare(x, getAxisRange(x.getAxis(axis), x.getRank()), epsilon);
  return {(x * inverse * broadcastTo(widenFloat(scale), x.getSizes())).to(scale.getDType()),
          inverse.to(stashType)};
}

/// The result, the mean, the inverse deviation, and the sum that was normalized.
using SkipNorm = std::tuple<Tensor, Tensor, Tensor, Tensor>;

static Tensor addSkip(const Tensor &input, const Tensor &skip, const OptionalTensor &bias) {
  requireSameDType(input, skip);
  return addBias(input, bias) + broadcastTo(widen(skip), input.getSizes());
}

static SkipNorm skipLayerNorm(const Tensor &input, const Tensor &skip, const Tensor &gamma,
                              const OptionalTensor &beta, const OptionalTensor &bias,
                              double epsilon) {
  Tensor sum = addSkip(input, skip, bias);
  auto [result, mean, inverse] = applyLayerNorm(sum, gamma, beta, epsilon);
  return {result.to(input.getDType()), mean, inverse, sum.to(input.getDType())};
}

static SkipNorm skipSimplifiedLayerNorm(const Tensor &input, const Tensor &skip,
                                        const Tensor &gamma, const OptionalTensor &bias,
                                        double epsilon) {
  Tensor sum = addSkip(input, skip, bias);
  auto [result, inverse] = simplifiedLayerNorm(sum, gamma, -1, epsilon, DType::F32);
  return {result.to(input.getDType()), full(inverse.getSizes(), 0, DType::F32), inverse,
          sum.to(input.getDType())};
}

static TensorTriple embedLayerNorm(const Tensor &ids, const OptionalTensor &segmentIds,
                                   const Tensor &words, const Tensor &positions,
                                   const OptionalTensor &segments, const Tensor &gamma,
                                   const Tensor &beta, const OptionalTensor &mask,
                                   const OptionalTensor &positionIds, double epsilon,
                                   int64_t /*maskIndexType*/) {
  requireRank(ids, 2, "input_ids");
  require(segmentIds.has_value() == segments.has_value(),
          "segment_ids and segment_embedding go together");
  Shape sizes = concat(ids.getSizes(), {words.getSize(-1)});
  auto embed = [&](const Tensor &table, const Tensor &rows) {
    return broadcastTo(widenFloat(aten("embedding", table, rows)), sizes);
  };
  Tensor sum = embed(words, ids) + embed(positions, positionIds.value_or(iota(ids.getSize(1))));
  if (segments)
    sum = sum + embed(*segments, *segmentIds);
  Tensor lengths = full({ids.getSize(0)}, 0, DType::I32);
  if (mask)
    lengths = ops::sum(equal(matchSizes(*mask, ids.getSizes(), "the mask"), 1).to(DType::I32), {1});
  return {std::get<0>(applyLayerNorm(sum, gamma, beta, epsilon)).to(words.getDType()), lengths,
          sum.to(words.getDType())};
}

static TensorTriple
quantizedEmbedLayerNorm(const Tensor &ids, const OptionalTensor &segmentIds, const Tensor &words,
                        const Tensor &positions, const OptionalTensor &segments,
                        const Tensor &gamma, const Tensor &beta, const OptionalTensor &mask,
                        const Tensor &wordScale, const Tensor &positionScale,
                        const OptionalTensor &segmentScale, const Tensor &gammaScale,
                        const Tensor &betaScale, const Tensor &wordZero, const Tensor &positionZero,
                        const OptionalTensor &segmentZero, const Tensor &gammaZero,
                        const Tensor &betaZero, double epsilon, int64_t maskIndexType) {
  require(segments.has_value() == segmentScale.has_value(),
          "segment_embedding and its scale go together");
  auto decode = [](const Tensor &codes, const Tensor &scale, const OptionalTensor &zero) {
    return Quantized::perTensor(codes, scale, zero).dequantize();
  };
  return embedLayerNorm(ids, segmentIds, decode(words, wordScale, wordZero),
                        decode(positions, positionScale, positionZero),
                        segments ? OptionalTensor(decode(*segments, *segmentScale, segmentZero))
                                 : segments,
                        decode(gamma, gammaScale, gammaZero), decode(beta, betaScale, betaZero),
                        mask, std::nullopt, epsilon, maskIndexType);
}

static Tensor fusedGroupNorm(const Tensor &x, const Tensor &gamma, const Tensor &beta, bool hasSilu,
                             bool hasChannelsLast, double epsilon, int64_t groups) {
  int64_t channels = hasChannelsLast ? -1 : 1;
  Tensor wide = moveAxis(widenFloat(x), channels, 1);
  Tensor result = aten("group_norm", wide, groups, gamma.to(wide.getDType()),
                       beta.to(wide.getDType()), epsilon);
  return moveAxis(hasSilu ? aten("silu", result) : result, 1, channels).to(x.getDType());
}

static TensorPair skipGroupNorm(const Tensor &x, const Tensor &gamma, const Tensor &beta,
                                const Tensor &skip, const OptionalTensor &bias, bool hasSilu,
                                bool hasChannelsLast, double epsilon, int64_t groups) {
  requireRank(x, 4, "the input");
  int64_t channels = hasChannelsLast ? 3 : 1;
  Tensor added =
      skip.getRank() == 2 ? unsqueeze(unsqueeze(skip, 1), 1) : moveAxis(skip, channels, 3);
  Tensor sum = moveAxis(addSkip(moveAxis(x, channels, 3), added, bias), 3, channels);
  return {
      fusedGroupNorm(sum, gamma, beta, hasSilu, hasChannelsLast, epsilon, groups).to(x.getDType()),
      sum.to(x.getDType())};
}

static Tensor fusedMatMul(const Tensor &a, const Tensor &b, double alpha, bool transposesA,
                          bool transposesB, bool movesBatchOfA, bool movesBatchOfB) {
  auto arrange = [](const Tensor &given, bool transposes, bool movesBatch) {
    Tensor matrices = movesBatch ? moveAxis(given, 0, -2) : given;
    return transposes && given.getRank() > 1 ? transpose(matrices, -2, -1) : matrices;
  };
  return scale(aten("matmul", arrange(a, transposesA, movesBatchOfA),
                    arrange(b, transposesB, movesBatchOfB)),
               alpha);
}

/// The ONNX op `name`, whose attributes or bounds are `first` and `second`.
static Tensor activate(const Tensor &x, const std::string &name, std::optional<double> first,
                       std::optional<double> second) {
  if (name.empty())
    return x;
  if (name == "Relu" || name == "Sigmoid" || name == "Tanh")
    return name == "Relu" ? aten("relu", x) : name == "Tanh" ? tanh(x) : sigmoid(x);
  if (name == "HardSwish" || name == "Softplus")
    return aten(name == "Softplus" ? "softplus" : "hardswish", x);
  if (name == "Softsign")
    return x / (1 + abs(x));
  require(first.has_value(), "the activation '{}' is unknown, or lacks its parameters", name);
  if (name == "LeakyRelu" || name == "Elu")
    return aten(name == "Elu" ? "elu" : "leaky_relu", x, *first);
  if (name == "ThresholdedRelu")
    return where(x > *first, x, 0);
  require(second && (name == "Clip" || name == "HardSigmoid" || name == "Selu"),
          "the activation '{}' is unknown, or lacks its parameters", name);
  if (name == "Selu")
    return aten("elu", x, *first, *second);
  return name == "Clip" ? clamp(x, *first, *second) : clamp(x * *first + *second, 0, 1);
}

static Tensor fusedGemm(const Tensor &a, const Tensor &b, const OptionalTensor &c,
                        const std::string &activation, std::optional<double> first,
                        std::optional<double> second, std::optional<double> gamma, double alpha,
                        double beta, bool transposesA, bool transposesB) {
  return activate(gemm(a, b, c, alpha, beta, transposesA, transposesB), activation, first,
                  second ? second : gamma);
}

static Tensor fusedConv(const Tensor &x, const Tensor &w, const OptionalTensor &bias,
                        const OptionalTensor &residual, const std::string &activation,
                        const std::vector<double> &parameters, const std::string &autoPad,
                        const Shape &dilations, SymInt groups, const Shape &kernel,
                        const Shape &pads, const Shape &strides) {
  auto find = [&](size_t index) {
    return index < parameters.size() ? std::optional(parameters[index]) : std::nullopt;
  };
  Tensor result = convolve(x, w, bias, autoPad, dilations, groups, kernel, pads, strides);
  if (residual)
    result = result + broadcastTo(*residual, result.getSizes());
  return activate(result, activation, find(0), find(1));
}

static Tensor nhwcConv(const Tensor &x, const Tensor &w, const OptionalTensor &bias,
                       const std::string &autoPad, const Shape &dilations, SymInt groups,
                       const Shape &kernel, const Shape &pads, const Shape &strides) {
  return moveAxis(convolve(moveAxis(x, -1, 1), moveAxis(w, -1, 1), bias, autoPad, dilations, groups,
                           kernel, pads, strides),
                  1, -1);
}

template <>
void registerFamily<"FusedLayers">(Registry &ops) {
  ops.add(
      1,
      "SimplifiedLayerNormalization(Tensor X, Tensor scale, *, int axis=-1, float epsilon=1e-5, "
      "ScalarType stash_type=1)",
      simplifiedLayerNorm);
  ops.add(1, "com.microsoft::BiasAdd(Tensor X, Tensor bias, Tensor skip)",
          [](const Tensor &x, const Tensor &bias, const Tensor &skip) {
            return addSkip(x, skip, bias).to(x.getDType());
          });
  ops.add(
      1, "com.microsoft::BiasGelu(Tensor A, Tensor B)",
      [](const Tensor &x, const Tensor &bias) { return gelu(addBias(x, bias)).to(x.getDType()); });
  ops.add(1, "com.microsoft::BiasSplitGelu(Tensor X, Tensor bias)", biasSplitGelu);
  ops.add(1,
          "com.microsoft::EmbedLayerNormalization(Tensor input_ids, Tensor? segment_ids, Tensor "
          "word_embedding, Tensor position_embedding, Tensor? segment_embedding, Tensor gamma, "
          "Tensor beta, Tensor? mask, Tensor? position_ids, *, float epsilon=1e-12, int "
          "mask_index_type=1)",
          embedLayerNorm);
  ops.add(1, "com.microsoft::FastGelu(Tensor X, Tensor? bias)", fastGelu);
  ops.add(1,
          "com.microsoft::FusedConv(Tensor X, Tensor W, Tensor? B, Tensor? Z, *, str "
          "activation=\"\", float[] activation_params=[], str auto_pad=\"NOTSET\", int[] "
          "dilations=[], int group=1, int[] kernel_shape=[], int[] pads=[], int[] strides=[])",
          fusedConv);
  ops.add(
      1,
      "com.microsoft::FusedGemm(Tensor A, Tensor B, Tensor? C, *, str activation=\"\", float? "
      "activation_alpha, float? activation_beta, float? activation_gamma, float alpha=1.0, float "
      "beta=1.0, bool transA=0, bool transB=0)",
      fusedGemm);
  ops.add(1,
          "com.microsoft::FusedMatMul(Tensor A, Tensor B, *, float alpha=1.0, bool transA=0, bool "
          "transB=0, bool transBatchA=0, bool transBatchB=0)",
          fusedMatMul);
  ops.add(1, "com.microsoft::Gelu(Tensor X)", gelu);
  ops.add(1, "com.microsoft::GemmFastGelu(Tensor X, Tensor W, Tensor? bias)",
          [](const Tensor &x, const Tensor &w, const OptionalTensor &bias) {
            return fastGelu(aten("matmul", x, w), bias);
          });
  ops.add(1,
          "com.microsoft::GroupNorm(Tensor X, Tensor gamma, Tensor beta, *, bool activation, bool "
          "channels_last=1, float epsilon=1e-5, int groups)",
          fusedGroupNorm);
  ops.add(
      1,
      "com.microsoft::NhwcConv(Tensor X, Tensor W, Tensor? B, *, str auto_pad=\"NOTSET\", int[] "
      "dilations=[], int group=1, int[] kernel_shape=[], int[] pads=[], int[] strides=[])",
      nhwcConv);
  ops.add(
      1,
      "com.microsoft::QEmbedLayerNormalization(Tensor input_ids, Tensor? segment_ids, Tensor "
      "word_embedding_quant, Tensor position_embedding_quant, Tensor? segment_embedding, Tensor "
      "gamma_quant, Tensor beta_quant, Tensor? mask, Tensor word_embedding_scale, Tensor "
      "position_embedding_scale, Tensor? segment_embedding_scale, Tensor gamma_scale, Tensor "
      "beta_scale, Tensor word_embedding_zero_point, Tensor position_embedding_zero_point, "
      "Tensor? segment_embedding_zero_point, Tensor gamma_zero_point, Tensor beta_zero_point, "
      "*, float epsilon=1e-12, int mask_index_type=1)",
      quantizedEmbedLayerNorm);
  ops.add(1, "com.microsoft::QuickGelu(Tensor X, *, float alpha=1.702)", quickGelu);
  ops.add(1,
          "com.microsoft::SkipGroupNorm(Tensor X, Tensor gamma, Tensor beta, Tensor skip, Tensor? "
          "bias, *, bool activation, bool channels_last=1, float epsilon=1e-5, int groups)",
          skipGroupNorm);
  ops.add(1,
          "com.microsoft::SkipLayerNormalization(Tensor input, Tensor skip, Tensor gamma, Tensor? "
          "beta, Tensor? bias, *, float epsilon=1e-12)",
          skipLayerNorm);
  ops.add(
      1,
      "com.microsoft::SkipSimplifiedLayerNormalization(Tensor input, Tensor skip, Tensor gamma, "
      "Tensor? bias, *, float epsilon=1e-12)",
      skipSimplifiedLayerNorm);
}

} // namespace rushlight::ops::onnx
