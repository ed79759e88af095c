/// Layer, RMS, group and batch normalization.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

namespace {
/// The statistics of a widened tensor over some axes, which they keep.
struct Moments {
  Moments(const Tensor &x, const Axes &axes)
      : mean(ops::mean(x, axes, KeepDim)), centered(x - mean),
        variance(ops::mean(centered * centered, axes, KeepDim)) {}

  Tensor mean, centered, variance;
};
} // namespace

static Tensor widenInput(const Tensor &input) {
  requireFloat(input);
  return widen(input);
}

/// A parameter of `sizes` in the dtype of `x`, followed by `trailing` axes of size 1.
static Tensor alignParameter(const Tensor &parameter, const Tensor &x, const Shape &sizes,
                             int64_t trailing = 0) {
  requireFloat(parameter);
  Tensor matched = matchSizes(parameter, sizes, "each parameter").to(x.getDType());
  return reshape(matched, concat(sizes, Shape(trailing, 1)));
}

static Tensor applyAffine(Tensor x, const OptionalTensor &weight, const OptionalTensor &bias,
                          const Shape &sizes, int64_t trailing = 0) {
  if (weight)
    x = x * alignParameter(*weight, x, sizes, trailing);
  return bias ? x + alignParameter(*bias, x, sizes, trailing) : x;
}

/// Statistics stay in f32 when a half-precision input has f32 parameters.
static DType getStatisticsType(const Tensor &input,
                               std::initializer_list<OptionalTensor> parameters) {
  for (const OptionalTensor &parameter : parameters)
    if (parameter)
      return promoteTypes(input.getDType(), parameter->getDType());
  return input.getDType();
}

/// The trailing axes that have the sizes `shape`.
static Axes getNormalizedAxes(const Tensor &input, const Shape &shape) {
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
  Moments moments(widenInput(input), axes);
  Tensor rstd = rsqrt(moments.variance + eps);
  Tensor output = applyAffine(moments.centered * rstd, weight, bias, getSizesFrom(input, axes));
  DType dtype = getStatisticsType(input, {weight, bias});
  return {output.to(input.getDType()), moments.mean.to(dtype), rstd.to(dtype)};
}

static Tensor layerNorm(const Tensor &input, const Shape &shape, const OptionalTensor &weight,
                        const OptionalTensor &bias, const Operand &eps) {
  return std::get<0>(nativeLayerNorm(input, shape, weight, bias, eps));
}

static std::tuple<OptionalTensor, OptionalTensor, OptionalTensor>
layerNormBackward(const Tensor &grad, const Tensor &input, const Shape &shape,
                  const Tensor &savedMean, const Tensor &savedRstd, const OptionalTensor &weight,
                  const OptionalTensor &bias, const std::vector<bool> &isWanted) {
  require(isWanted.size() == 3, "expected an output mask of 3 items");
  Axes inner = getNormalizedAxes(input, shape), outer = getAxisRange(inner[0]);
  Tensor x = widenInput(input);
  Shape rows = concat(getSizeRange(x, 0, inner[0]), Shape(inner.size(), 1));
  auto perRow = [&](const Tensor &saved) {
    require(eq(saved.getElementCount(), product(rows)), "the statistics {} do not fit {}", saved,
            input);
    return reshape(saved, rows).to(x.getDType());
  };
  Tensor rstd = perRow(savedRstd), normalized = (x - perRow(savedMean)) * rstd;
  Tensor g = matchSizes(grad, x.getSizes(), "the gradient").to(x.getDType());
  Tensor weighted = applyAffine(g, weight, std::nullopt, getSizesFrom(x, inner));
  Tensor inputGrad = rstd * (weighted - mean(weighted, inner, KeepDim) -
                             normalized * mean(weighted * normalized, inner, KeepDim));
  DType dtype = getStatisticsType(input, {weight, bias});
  auto ifWanted = [&](int index, const Tensor &result) {
    return isWanted[index] ? OptionalTensor(result) : std::nullopt;
  };
  return {ifWanted(0, inputGrad.to(input.getDType())),
          ifWanted(1, sum(g * normalized, outer).to(dtype)), ifWanted(2, sum(g, outer).to(dtype))};
}

static Tensor rmsNorm(const Tensor &input, const Shape &shape, const OptionalTensor &weight,
                      const std::optional<Operand> &eps) {
  Axes axes = getNormalizedAxes(input, shape);
  Tensor x = widenInput(input);
  double machineEps = x.getDType() == DType::F64 ? 0x1p-52 : 0x1p-23;
  Tensor normalized = x * rsqrt(mean(x * x, axes, KeepDim) + eps.value_or(machineEps));
  return applyAffine(normalized, weight, std::nullopt, getSizesFrom(x, axes)).to(input.getDType());
}

static TensorTriple normalizeGroups(const Tensor &input, SymInt groups,
                                    const OptionalTensor &weight, const OptionalTensor &bias,
                                    const Operand &eps) {
  SymInt batch = input.getSize(0), channels = input.getSize(1);
  require(groups > 0 && eq(floorMod(channels, groups), 0), "{} channels do not form {} groups",
          channels, groups);
  SymInt length = floorDiv(channels, groups) * product(getSizeRange(input, 2, input.getRank()));
  Moments moments(reshape(widenInput(input), {batch, groups, length}), {2});
  Tensor rstd = rsqrt(moments.variance + eps);
  Tensor output = applyAffine(reshape(moments.centered * rstd, input.getSizes()), weight, bias,
                              {channels}, input.getRank() - 2);
  DType dtype = getStatisticsType(input, {weight, bias});
  return {output.to(input.getDType()), squeeze(moments.mean, {2}).to(dtype),
          squeeze(rstd, {2}).to(dtype)};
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

static void updateRunning(const OptionalTensor &running, const Tensor &current, double momentum) {
  if (!running)
    return;
  requireFloat(*running);
  Tensor matched = matchSizes(flatten(current), running->getSizes(), "the statistics");
  running->write((momentum * matched + (1 - momentum) * widen(*running)).to(running->getDType()));
}

static TensorTriple nativeBatchNorm(const Tensor &input, const OptionalTensor &weight,
                                    const OptionalTensor &bias, const OptionalTensor &runningMean,
                                    const OptionalTensor &runningVar, bool training,
                                    double momentum, const Operand &eps) {
  Tensor x = widenInput(input);
  Shape channels{x.getSize(1)};
  int64_t trailing = x.getRank() - 2;
  DType dtype = getStatisticsType(input, {weight, bias, runningMean, runningVar});
  auto finish = [&](const Tensor &normalized) {
    return applyAffine(normalized, weight, bias, channels, trailing).to(input.getDType());
  };
  if (!training) {
    require(runningMean && runningVar, "evaluation needs the running mean and variance");
    Tensor centered = x - alignParameter(*runningMean, x, channels, trailing);
    Tensor rstd = rsqrt(alignParameter(*runningVar, x, channels, trailing) + eps);
    return {finish(centered * rstd), full({0}, 0, dtype), full({0}, 0, dtype)};
  }
  require(x.getElementCount() > 0, "training needs at least one sample, got {}", input);
  Axes axes = getAxisRange(x.getRank());
  axes.erase(axes.begin() + 1);
  Moments moments(x, axes);
  Tensor rstd = rsqrt(moments.variance + eps), output = finish(moments.centered * rstd);
  SymInt count = countElements(x, axes);
  updateRunning(runningMean, moments.mean, momentum);
  updateRunning(runningVar, moments.variance * count / (count - 1), momentum);
  return {output, flatten(moments.mean).to(dtype), flatten(rstd).to(dtype)};
}

static Tensor batchNorm(const Tensor &input, const OptionalTensor &weight,
                        const OptionalTensor &bias, const OptionalTensor &runningMean,
                        const OptionalTensor &runningVar, bool training, double momentum,
                        const Operand &eps) {
  return std::get<0>(
      nativeBatchNorm(input, weight, bias, runningMean, runningVar, training, momentum, eps));
}

static TensorTriple evalBatchNorm(const Tensor &input, const OptionalTensor &weight,
                                  const OptionalTensor &bias, const Tensor &runningMean,
                                  const Tensor &runningVar, double momentum, const Operand &eps) {
  return nativeBatchNorm(input, weight, bias, runningMean, runningVar, false, momentum, eps);
}

static TensorTriple trackedBatchNorm(const Tensor &input, const OptionalTensor &weight,
                                     const OptionalTensor &bias, const Tensor &runningMean,
                                     const Tensor &runningVar, bool training, double momentum,
                                     const Operand &eps) {
  return nativeBatchNorm(input, weight, bias, runningMean, runningVar, training, momentum, eps);
}

void ops::registerNormalizationOps(OpRegistry &ops) {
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
  ops.add(
      "aten::batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? "
      "running_var, bool training, float momentum, float eps, bool cudnn_enabled) -> Tensor",
      batchNorm);
  ops.add(
      "aten::native_batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, "
      "Tensor? running_var, bool training, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
      nativeBatchNorm);
  ops.add("aten::_native_batch_norm_legit_no_training(Tensor input, Tensor? weight, Tensor? bias, "
          "Tensor running_mean, Tensor running_var, float momentum, float eps) -> (Tensor, Tensor, "
          "Tensor)",
          evalBatchNorm);
  ops.add("aten::_native_batch_norm_legit(Tensor input, Tensor? weight, Tensor? bias, Tensor(a!) "
          "running_mean, Tensor(b!) running_var, bool training, float momentum, float eps) -> "
          "(Tensor, Tensor, Tensor)",
          trackedBatchNorm);
}
