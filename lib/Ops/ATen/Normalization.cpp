/// Layer, RMS, group and weight normalization, with their gradients.
#include "Statistics.h"

using namespace rushlight;
using namespace rushlight::ops;

Axes ops::getNormalizedAxes(const Tensor &input, const Shape &shape) {
  int64_t first = input.getRank() - int64_t(shape.size());
  const char *message = "{} does not end in the normalized shape {}";
  require(!shape.empty() && first >= 0, message, input, shape);
  for (size_t index = 0; index < shape.size(); ++index)
    require(eq(input.getSize(first + index), shape[index]), message, input, shape);
  return getAxisRange(first, input.getRank());
}

static Shape getSizesFrom(const Tensor &input, const Axes &trailing) {
  return getSizeRange(input, trailing[0], input.getRank());
}

static TensorTriple nativeLayerNorm(const Tensor &input, const Shape &shape,
                                    const OptionalTensor &weight, const OptionalTensor &bias,
                                    const Operand &eps) {
  Axes axes = getNormalizedAxes(input, shape);
  Moments moments(widenFloat(input), axes);
  Tensor rstd = rsqrt(moments.variance + eps);
  Tensor output = applyAffine(moments.centered * rstd, weight, bias, getSizesFrom(input, axes));
  DType dtype = getStatisticsType(input, {weight, bias});
  return {output.to(input.getDType()), moments.mean.to(dtype), rstd.to(dtype)};
}

static Tensor layerNorm(const Tensor &input, const Shape &shape, const OptionalTensor &weight,
                        const OptionalTensor &bias, const Operand &eps) {
  return std::get<0>(nativeLayerNorm(input, shape, weight, bias, eps));
}

static Gradients layerNormBackward(const Tensor &grad, const Tensor &input, const Shape &shape,
                                   const Tensor &savedMean, const Tensor &savedRstd,
                                   const OptionalTensor &weight, const OptionalTensor &bias,
                                   const std::vector<bool> &isWanted) {
  Axes inner = getNormalizedAxes(input, shape), outer = getAxisRange(inner[0]);
  Tensor x = widenFloat(input);
  Shape rows = concat(getSizeRange(x, 0, inner[0]), Shape(inner.size(), 1));
  auto perRow = [&](const Tensor &saved) {
    require(eq(saved.getElementCount(), product(rows)), "the statistics {} do not fit {}", saved,
            input);
    return reshape(saved, rows).to(x.getDType());
  };
  Tensor rstd = perRow(savedRstd), normalized = (x - perRow(savedMean)) * rstd;
  Tensor g = matchSizes(grad, x.getSizes(), "the gradient").to(x.getDType());
  Tensor weighted = applyAffine(g, weight, std::nullopt, getSizesFrom(x, inner));
  DType dtype = getStatisticsType(input, {weight, bias});
  return keepWanted(isWanted,
                    {getInputGradient(weighted, normalized, rstd, inner).to(input.getDType()),
                     sum(g * normalized, outer).to(dtype), sum(g, outer).to(dtype)});
}

Tensor ops::getInverseRootMeanSquare(const Tensor &x, const Axes &axes,
                                     const std::optional<Operand> &eps) {
  double machineEps = x.getDType() == DType::F64 ? 0x1p-52 : 0x1p-23;
  return rsqrt(mean(x * x, axes, KeepDim) + eps.value_or(machineEps));
}

static Tensor rmsNorm(const Tensor &input, const Shape &shape, const OptionalTensor &weight,
                      const std::optional<Operand> &eps) {
  Axes axes = getNormalizedAxes(input, shape);
  Tensor x = widenFloat(input);
  Tensor normalized = x * getInverseRootMeanSquare(x, axes, eps);
  return applyAffine(normalized, weight, std::nullopt, getSizesFrom(x, axes)).to(input.getDType());
}

namespace {
/// How the channels of an image [batch, channels, spatial...] form groups.
struct ChannelGroups {
  ChannelGroups(const Tensor &image, SymInt count)
      : count(count), batch(image.getSize(0)), channels(image.getSize(1)), rank(image.getRank()) {
    require(count > 0 && eq(floorMod(channels, count), 0), "{} channels do not form {} groups",
            channels, count);
    members = floorDiv(channels, count);
  }

  /// The statistics of each group. The image keeps the order in which it is stored.
  Moments measure(const Tensor &x) const {
    Shape spatial = getSizeRange(x, 2, rank);
    if (!isStoredChannelsLast(x))
      return Moments(reshape(x, {batch, count, members * product(spatial)}), {2});
    Axes axes = getAxisRange(1, rank - 1);
    axes.push_back(rank);
    return Moments(reshape(moveAxis(x, 1, -1), concat(concat({batch}, spatial), {count, members})),
                   axes);
  }

  /// Repeats the value of each group for its channels, in a shape that broadcasts to the image.
  Tensor spread(const Tensor &values) const {
    return reshape(broadcastTo(reshape(values, {batch, count, 1}), {batch, count, members}),
                   concat({batch, channels}, Shape(rank - 2, 1)));
  }

  /// The inverse, which adds up the values of each group's channels.
  Tensor collect(const Tensor &values) const {
    return sum(reshape(values, {batch, count, members}), {2});
  }

  /// The weight, or ones.
  Tensor align(const OptionalTensor &weight, const Tensor &x) const {
    return alignParameter(weight ? *weight : full({channels}, 1, x.getDType()), x, {channels},
                          rank - 2);
  }

  SymInt count, batch, channels, members;
  int64_t rank;
};
} // namespace

/// As in PyTorch, each channel of each sample gets a scale and a shift, so that the pass over the
/// image need not know of groups.
static TensorTriple normalizeGroups(const Tensor &input, SymInt count, const OptionalTensor &weight,
                                    const OptionalTensor &bias, const Operand &eps) {
  ChannelGroups groups(input, count);
  Tensor x = widenFloat(input);
  Moments moments = groups.measure(x);
  Tensor rstd = rsqrt(moments.variance + eps);
  Tensor scale = groups.spread(rstd) * groups.align(weight, x);
  Tensor shift = applyAffine(-(groups.spread(moments.mean) * scale), {}, bias, {groups.channels},
                             x.getRank() - 2);
  DType dtype = getStatisticsType(input, {weight, bias});
  return {(x * scale + shift).to(input.getDType()),
          reshape(moments.mean, {groups.batch, count}).to(dtype),
          reshape(rstd, {groups.batch, count}).to(dtype)};
}

static Tensor groupNorm(const Tensor &input, SymInt groups, const OptionalTensor &weight,
                        const OptionalTensor &bias, const Operand &eps) {
  return std::get<0>(normalizeGroups(input, groups, weight, bias, eps));
}

static TensorTriple nativeGroupNorm(const Tensor &input, const OptionalTensor &weight,
                                    const OptionalTensor &bias, SymInt batch, SymInt channels,
                                    SymInt area, SymInt groups, const Operand &eps) {
  require(eq(input.getSize(0), batch) && eq(input.getSize(1), channels) &&
              eq(input.getElementCount(), batch * channels * area),
          "{} does not have the sizes {}", input, Shape{batch, channels, area});
  return normalizeGroups(input, groups, weight, bias, eps);
}

static Gradients groupNormBackward(const Tensor &grad, const Tensor &input, const Tensor &savedMean,
                                   const Tensor &savedRstd, const OptionalTensor &weight,
                                   SymInt batch, SymInt channels, SymInt area, SymInt count,
                                   const std::vector<bool> &isWanted) {
  requireValidSizes({batch, channels, area});
  require(eq(input.getElementCount(), batch * channels * area), "{} does not have the sizes {}",
          input, Shape{batch, channels, area});
  bool isImage = input.getRank() > 2 && input.getSize(0) == batch && input.getSize(1) == channels;
  Shape sizes = isImage ? input.getSizes() : Shape{batch, channels, area};
  Tensor x = reshape(widenFloat(input), sizes);
  Tensor g = reshape(matchSizes(grad, input.getSizes(), "the gradient"), sizes).to(x.getDType());
  ChannelGroups groups(x, count);
  auto accept = [&](const Tensor &saved) {
    return matchSizes(saved, {batch, count}, "the statistics").to(x.getDType());
  };
  Tensor mean = groups.spread(accept(savedMean)), rstd = groups.spread(accept(savedRstd));
  Tensor gain = groups.align(weight, x);
  Axes pixels = getAxisRange(2, x.getRank());
  Tensor totals = sum(g, pixels, KeepDim), products = sum(g * (x - mean), pixels, KeepDim) * rstd;

  // This is `getInputGradient`, multiplied out into a factor of `g`, one of `x`, and a constant.
  SymInt length = groups.members * area;
  Tensor meanGrad = groups.collect(totals * gain) / length;
  Tensor meanProduct = groups.collect(products * gain) / length;
  Tensor ofGrad = rstd * gain, ofInput = -(groups.spread(meanProduct) * rstd * rstd);
  Tensor constant = -(ofInput * mean) - groups.spread(meanGrad) * rstd;
  Tensor inputGrad = reshape(g * ofGrad + x * ofInput + constant, input.getSizes());
  auto overBatch = [&](const Tensor &terms) {
    return reshape(sum(terms, {0}), {channels}).to(getStatisticsType(input, {weight}));
  };
  return keepWanted(isWanted,
                    {inputGrad.to(input.getDType()), overBatch(products), overBatch(totals)});
}

/// Gives each slice of `direction` along `dim` the length `magnitude`. A dim of -1 means the whole.
static TensorPair weightNormWithLengths(const Tensor &direction, const Tensor &magnitude,
                                        int64_t dim) {
  Tensor x = widenFloat(direction);
  Axes axes = getAxisRange(x.getRank());
  if (dim != -1)
    std::erase(axes, x.getAxis(dim));
  Tensor lengths = sqrt(sum(x * x, axes, KeepDim));
  return {(x * (widenFloat(magnitude) / lengths)).to(direction.getDType()), lengths};
}

static TensorPair weightNormBackward(const Tensor &grad, const Tensor &direction,
                                     const Tensor &magnitude, const Tensor &lengths, int64_t dim) {
  Axes axes = getAxisRange(direction.getRank());
  std::erase(axes, direction.getAxis(dim));
  Shape kept =
      withSize(Shape(direction.getRank(), 1), direction.getAxis(dim), direction.getSize(dim));
  auto align = [&](const Tensor &each) {
    return reshape(matchSizes(flatten(widenFloat(each)), {direction.getSize(dim)}, "the norms"),
                   kept);
  };
  Tensor g = widenFloat(matchSizes(grad, direction.getSizes(), "the gradient"));
  Tensor unit = widenFloat(direction) / align(lengths), along = sum(g * unit, axes, KeepDim);
  return {(align(magnitude) / align(lengths) * (g - unit * along)).to(direction.getDType()),
          reshape(along, magnitude.getSizes()).to(magnitude.getDType())};
}

template <>
void ops::registerFamily<"Normalization">(OpRegistry &ops) {
  ops.add("aten::layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? "
          "bias=None, float eps=1e-05, bool cudnn_enable=True) -> Tensor",
          layerNorm);
  ops.add("aten::native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, "
          "Tensor? bias, float eps) -> (Tensor, Tensor, Tensor)",
          nativeLayerNorm);
  ops.add("aten::native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] "
          "normalized_shape, Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, bool[3] "
          "output_mask) -> (Tensor, Tensor, Tensor)",
          layerNormBackward);
  ops.add("aten::rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? "
          "eps=None) -> Tensor",
          rmsNorm);
  ops.add("aten::group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, "
          "float eps=1e-05, bool cudnn_enabled=True) -> Tensor",
          groupNorm);
  ops.add("aten::native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, "
          "SymInt HxW, int group, float eps) -> (Tensor, Tensor, Tensor)",
          nativeGroupNorm);
  ops.add("aten::native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor "
          "rstd, Tensor? weight, SymInt N, SymInt C, SymInt HxW, int group, bool[3] output_mask) "
          "-> (Tensor, Tensor, Tensor)",
          groupNormBackward);
  ops.add("aten::_weight_norm_interface(Tensor v, Tensor g, int dim=0) -> (Tensor, Tensor)",
          weightNormWithLengths);
  ops.add("aten::_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor",
          [](const Tensor &direction, const Tensor &magnitude, int64_t dim) {
            return std::get<0>(weightNormWithLengths(direction, magnitude, dim));
          });
  ops.add("aten::_weight_norm_interface_backward(Tensor grad_w, Tensor saved_v, Tensor saved_g, "
          "Tensor saved_norms, int dim) -> (Tensor, Tensor)",
          weightNormBackward);
}
