/// Normalizations. Statistics are computed in f32 or better, whatever `stash_type` allows.
#include "../ATen/Statistics.h"
#include "Define.h"

namespace rushlight::ops::onnx {

static Tensor widenTo(const Tensor &x, DType stash) {
  require(isFloat(stash), "'stash_type' must be a floating-point type, got {}", stash);
  return widenFloat(x).to(promoteTypes(getComputeType(x.getDType()), stash));
}

/// A parameter that broadcasts to `x`, in its dtype.
static Tensor spread(const Tensor &parameter, const Tensor &x) {
  return broadcastTo(parameter.to(x.getDType()), x.getSizes());
}

static TensorTriple layerNorm(const Tensor &input, const Tensor &weight, const OptionalTensor &bias,
                              int64_t axis, double epsilon, DType stash) {
  Tensor x = widenTo(input, stash);
  Moments moments(x, getAxisRange(x.getAxis(axis), x.getRank()));
  Tensor rstd = rsqrt(moments.variance + epsilon);
  Tensor result = moments.centered * rstd * spread(weight, x);
  return {(bias ? result + spread(*bias, x) : result).to(input.getDType()), moments.mean.to(stash),
          rstd.to(stash)};
}

static Tensor rmsNorm(const Tensor &input, const Tensor &weight, int64_t axis, double epsilon,
                      DType stash) {
  Tensor x = widenTo(input, stash);
  Axes axes = getAxisRange(x.getAxis(axis), x.getRank());
  return (x * getInverseRootMeanSquare(x, axes, epsilon) * spread(weight, x)).to(weight.getDType());
}

static Tensor channelGroupNorm(const Tensor &input, const Tensor &weight, const Tensor &bias,
                               double epsilon, SymInt groups, DType stash) {
  return aten("group_norm", widenTo(input, stash), groups, weight, bias, epsilon)
      .to(input.getDType());
}

/// In opset 18, the channels of a group share their parameters.
static Tensor sharedGroupNorm(const Tensor &input, const Tensor &weight, const Tensor &bias,
                              double epsilon, SymInt groups) {
  auto repeat = [&](const Tensor &parameter) {
    Tensor column = unsqueeze(matchSizes(parameter, {groups}, "each parameter"), 1);
    return flatten(broadcastTo(column, {groups, floorDiv(input.getSize(1), groups)}));
  };
  return aten("group_norm", input, groups, repeat(weight), repeat(bias), epsilon);
}

static Tensor instanceNorm(const Tensor &input, const Tensor &weight, const Tensor &bias,
                           double epsilon) {
  return aten("group_norm", input, input.getSize(1), weight, bias, epsilon);
}

/// Also gives the running mean and variance.
static TensorTriple batchNorm(const Tensor &input, const Tensor &weight, const Tensor &bias,
                              const Tensor &runningMean, const Tensor &runningVariance,
                              double epsilon, double momentum, bool trains) {
  Tensor x = input.getRank() == 1 ? unsqueeze(input, 1) : input;
  auto normalize = [&](const Tensor &mean, const Tensor &variance) {
    Tensor result = aten("batch_norm", x, weight, bias, mean, variance, false, 0.0, epsilon, false);
    return input.getRank() == 1 ? squeeze(result, {1}) : result;
  };
  if (!trains)
    return {normalize(runningMean, runningVariance), runningMean, runningVariance};
  Axes axes = getAxisRange(x.getRank());
  std::erase(axes, x.getAxis(1));
  Moments moments(widenFloat(x), axes);
  auto update = [&](const Tensor &running, const Tensor &current) {
    Tensor old = widenFloat(matchSizes(running, {x.getSize(1)}, "each statistic"));
    return (old * momentum + flatten(current) * (1 - momentum)).to(running.getDType());
  };
  return {normalize(flatten(moments.mean), flatten(moments.variance)),
          update(runningMean, moments.mean), update(runningVariance, moments.variance)};
}

/// Before opset 14, further outputs ask for training. Without `isSpatial`, each element of a sample
/// has parameters of its own.
static Tensor inferBatchNorm(const Tensor &x, const Tensor &weight, const Tensor &bias,
                             const Tensor &mean, const Tensor &variance, double epsilon,
                             double momentum, bool isSpatial) {
  if (getOutputCount() > 1)
    fail(ErrorKind::Unsupported, "training is supported from opset 14 on");
  if (isSpatial)
    return std::get<0>(batchNorm(x, weight, bias, mean, variance, epsilon, momentum, false));
  Tensor rows = reshape(x, {x.getSize(0), product(getSizeRange(x, 1, x.getRank()))});
  return reshape(inferBatchNorm(rows, flatten(weight), flatten(bias), flatten(mean),
                                flatten(variance), epsilon, momentum, true),
                 x.getSizes());
}

static Tensor standardize(const Tensor &x, const Axes &axes, double epsilon) {
  Moments moments(widenFloat(x), getReducedAxes(x, axes));
  return (moments.centered / (sqrt(moments.variance) + epsilon)).to(x.getDType());
}

/// A row of zeros stays as it is.
static Tensor toUnitNorm(const Tensor &input, int64_t axis, int64_t p) {
  require(p == 1 || p == 2, "'p' must be 1 or 2, got {}", p);
  Tensor x = widenFloat(input);
  Axes axes{x.getAxis(axis)};
  Tensor norm = p == 1 ? sum(abs(x), axes, KeepDim) : sqrt(sum(x * x, axes, KeepDim));
  return where(equal(norm, 0), 0, x / norm).to(input.getDType());
}

static Tensor localResponseNorm(const Tensor &input, double alpha, double beta, double bias,
                                int64_t size) {
  require(size > 0, "'size' must be positive, got {}", size);
  int64_t axis = isStoredChannelsLast(input) ? input.getRank() - 1 : input.getAxis(1);
  Tensor x = moveAxis(widenFloat(input), 1, axis);
  Shape none(x.getRank(), 0);
  Tensor squares =
      pad(x * x, withSize(none, axis, (size - 1) / 2), withSize(none, axis, size / 2), 0);
  Tensor sums = sum(moveAxis(unfold(squares, axis, size, 1), -1, 0), {0});
  Tensor result = x / pow(sums * (alpha / double(size)) + bias, beta);
  return moveAxis(result.to(input.getDType()), axis, 1);
}

template <>
void registerFamily<"Normalization">(Registry &ops) {
  ops.add(17,
          "LayerNormalization(Tensor X, Tensor Scale, Tensor? B, *, int axis=-1, float "
          "epsilon=1e-05, ScalarType stash_type=1)",
          layerNorm);
  ops.add(
      23,
      "RMSNormalization(Tensor X, Tensor scale, *, int axis=-1, float epsilon=1e-05, ScalarType "
      "stash_type=1)",
      rmsNorm);
  ops.add(18,
          "GroupNormalization(Tensor X, Tensor scale, Tensor bias, *, float epsilon=1e-05, int "
          "num_groups)",
          sharedGroupNorm);
  ops.add(21,
          "GroupNormalization(Tensor X, Tensor scale, Tensor bias, *, float epsilon=1e-05, int "
          "num_groups, ScalarType stash_type=1)",
          channelGroupNorm);
  ops.add(6, "InstanceNormalization(Tensor input, Tensor scale, Tensor B, *, float epsilon=1e-05)",
          instanceNorm);
  ops.add(7,
          "BatchNormalization(Tensor X, Tensor scale, Tensor B, Tensor mean, Tensor var, *, float "
          "epsilon=1e-05, float momentum=0.9, bool spatial=1)",
          inferBatchNorm);
  ops.add(14,
          "BatchNormalization(Tensor X, Tensor scale, Tensor B, Tensor input_mean, Tensor "
          "input_var, *, float epsilon=1e-05, float momentum=0.9, bool training_mode=0)",
          batchNorm);
  ops.add(9, "MeanVarianceNormalization(Tensor X, *, int[] axes=[0, 2, 3], float epsilon=1e-09)",
          standardize);
  ops.add(1, "LpNormalization(Tensor input, *, int axis=-1, int p=2)", toUnitNorm);
  ops.add(1, "LRN(Tensor X, *, float alpha=0.0001, float beta=0.75, float bias=1.0, int size)",
          localResponseNorm);
}

} // namespace rushlight::ops::onnx
