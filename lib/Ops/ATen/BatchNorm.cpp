/// Batch and instance normalization, which keep running statistics.
#include "Statistics.h"

using namespace rushlight;
using namespace rushlight::ops;

/// All but the channels.
static Axes getSampleAxes(const Tensor &x) {
  Axes axes = getAxisRange(x.getRank());
  std::erase(axes, x.getAxis(1));
  return axes;
}

/// PyTorch's kernel for strided f32 sums in f64, where no square overflows. The others do not.
static bool sumsWidely(const Tensor &input) {
  int64_t rank = input.getRank();
  return input.getDType() == DType::F32 && !isContiguous(input) &&
         !(rank == 4 && isContiguous(input, MemoryFormat::ChannelsLast)) &&
         !(rank == 5 && isContiguous(input, MemoryFormat::ChannelsLast3D));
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
  Tensor x = widenFloat(input);
  Shape channels{x.getSize(1)};
  int64_t trailing = x.getRank() - 2;
  DType dtype = getStatisticsType(input, {weight, bias, runningMean, runningVar});
  if (!training) {
    require(runningMean && runningVar, "evaluation needs the running mean and variance");
    auto align = [&](const Tensor &values) {
      return alignParameter(values, x, channels, trailing);
    };
    Tensor scale = applyAffine(rsqrt(align(*runningVar) + eps), weight, {}, channels, trailing);
    Tensor shift = applyAffine(-(align(*runningMean) * scale), {}, bias, channels, trailing);
    return {(x * scale + shift).to(input.getDType()), full({0}, 0, dtype), full({0}, 0, dtype)};
  }
  require(x.getElementCount() > 0, "training needs at least one sample, got {}", input);
  Axes axes = getSampleAxes(x);
  Moments moments(sumsWidely(input) ? x.to(DType::F64) : x, axes);
  Tensor rstd = rsqrt(moments.variance + eps);
  Tensor output =
      applyAffine((moments.centered * rstd).to(x.getDType()), weight, bias, channels, trailing)
          .to(input.getDType());
  SymInt count = countElements(x, axes);
  updateRunning(runningMean, moments.mean, momentum);
  updateRunning(runningVar, moments.variance * count / (count - 1), momentum);
  return {output, flatten(moments.mean).to(dtype), flatten(rstd).to(dtype)};
}

static Tensor batchNorm(const Tensor &input, const OptionalTensor &weight,
                        const OptionalTensor &bias, const OptionalTensor &runningMean,
                        const OptionalTensor &runningVar, bool training, double momentum,
                        const Operand &eps) {
  if (input.getElementCount() == 0)
    return input;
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

static TensorTriple untrackedBatchNorm(const Tensor &input, const OptionalTensor &weight,
                                       const OptionalTensor &bias, bool training, double momentum,
                                       const Operand &eps) {
  return nativeBatchNorm(input, weight, bias, std::nullopt, std::nullopt, training, momentum, eps);
}

/// Returns the new running statistics, and leaves the old ones as they are.
static auto functionalBatchNorm(const Tensor &input, const OptionalTensor &weight,
                                const OptionalTensor &bias, const Tensor &runningMean,
                                const Tensor &runningVar, bool training, double momentum,
                                const Operand &eps) {
  Tensor newMean = runningMean.copy(), newVar = runningVar.copy();
  return std::tuple_cat(
      nativeBatchNorm(input, weight, bias, newMean, newVar, training, momentum, eps),
      TensorPair(newMean, newVar));
}

static Gradients batchNormBackward(const Tensor &grad, const Tensor &input,
                                   const OptionalTensor &weight, const OptionalTensor &runningMean,
                                   const OptionalTensor &runningVar,
                                   const OptionalTensor &savedMean, const OptionalTensor &savedRstd,
                                   bool training, const Operand &eps,
                                   const std::vector<bool> &isWanted) {
  Tensor x = widenFloat(input), g = matchSizes(grad, x.getSizes(), "the gradient").to(x.getDType());
  Axes axes = getSampleAxes(x);
  auto perChannel = [&](const OptionalTensor &values) {
    require(values.has_value(), "the gradient needs the {} statistics",
            training ? "saved" : "running");
    return alignParameter(*values, x, {x.getSize(1)}, x.getRank() - 2);
  };
  Tensor rstd = training ? perChannel(savedRstd) : rsqrt(perChannel(runningVar) + eps);
  Tensor normalized = (x - perChannel(training ? savedMean : runningMean)) * rstd;
  Tensor factor = weight ? rstd * perChannel(weight) : rstd;
  Tensor inputGrad = training ? getInputGradient(g, normalized, factor, axes) : g * factor;
  DType dtype = getStatisticsType(input, {weight, runningMean, savedMean});
  return keepWanted(isWanted, {inputGrad.to(input.getDType()), sum(g * normalized, axes).to(dtype),
                               sum(g, axes).to(dtype)});
}

static Tensor instanceNorm(const Tensor &input, const OptionalTensor &weight,
                           const OptionalTensor &bias, const OptionalTensor &runningMean,
                           const OptionalTensor &runningVar, bool usesInput, double momentum,
                           const Operand &eps) {
  if (!usesInput)
    return batchNorm(input, weight, bias, runningMean, runningVar, false, momentum, eps);
  Shape channels{input.getSize(1)};
  Axes axes = getAxisRange(2, input.getRank());
  Moments moments(widenFloat(input), axes);
  SymInt count = countElements(input, axes);
  updateRunning(runningMean, mean(moments.mean, {0}), momentum);
  updateRunning(runningVar, mean(moments.variance, {0}) * count / (count - 1), momentum);
  Tensor normalized = moments.centered * rsqrt(moments.variance + eps);
  return applyAffine(normalized, weight, bias, channels, axes.size()).to(input.getDType());
}

template <>
void ops::registerFamily<"BatchNorm">(OpRegistry &ops) {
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
  ops.add("aten::_native_batch_norm_legit.no_stats(Tensor input, Tensor? weight, Tensor? bias, "
          "bool training, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
          untrackedBatchNorm);
  ops.add("aten::_native_batch_norm_legit_functional(Tensor input, Tensor? weight, Tensor? bias, "
          "Tensor running_mean, Tensor running_var, bool training, float momentum, float eps) -> "
          "(Tensor, Tensor, Tensor, Tensor running_mean_out, Tensor running_var_out)",
          functionalBatchNorm);
  ops.add("aten::native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, Tensor? "
          "running_mean, Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, bool train, "
          "float eps, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
          batchNormBackward);
  ops.add("aten::instance_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, "
          "Tensor? running_var, bool use_input_stats, float momentum, float eps, bool "
          "cudnn_enabled) -> Tensor",
          instanceNorm);
}
