/// Losses and the steps of optimizers.
#include "Layers.h"

#include "rushlight/Ops/Loops.h"

#include <span>

namespace rushlight::ops::onnx {

static Tensor negativeLogLikelihood(const Tensor &input, const Tensor &target,
                                    const OptionalTensor &weight, std::optional<int64_t> ignored,
                                    const std::string &reduction) {
  require(input.getRank() >= 2, "expected a tensor of rank 2 or more, got {}", input);
  // The modes are in the order of PyTorch's codes.
  return aten("nll_loss_nd", input, target.to(DType::I64), weight,
              parseMode("reduction", reduction, {"none", "mean", "sum"}),
              ignored.value_or(anyInteger.min));
}

static TensorPair crossEntropy(const Tensor &scores, const Tensor &labels,
                               const OptionalTensor &weights, std::optional<int64_t> ignored,
                               const std::string &reduction) {
  Tensor logs = logSoftmax(scores, {scores.getAxis(1)});
  DType dtype = scores.getDType();
  return {negativeLogLikelihood(logs, labels, weights, ignored, reduction).to(dtype),
          logs.to(dtype)};
}

/// Gives the next parameter and its next states, from a gradient that includes the weight decay.
using Update =
    std::function<Tensors(const Tensor &x, const Tensor &gradient, std::span<const Tensor> states)>;

/// The inputs are all parameters, all gradients, and then all of each kind of state. The outputs
/// are the same without the gradients.
static Tensors optimize(const Tensors &inputs, size_t kinds, double decay, const Update &update) {
  size_t count = inputs.size() / (2 + kinds);
  require(count * (2 + kinds) == inputs.size(),
          "expected {} inputs for each parameter, got {} in all", int64_t(2 + kinds),
          std::ssize(inputs));
  Tensors outputs(count * (1 + kinds));
  for (size_t index = 0; index < count; ++index) {
    Tensors own(2 + kinds);
    for (size_t kind = 0; kind < own.size(); ++kind)
      own[kind] = inputs[kind * count + index];
    Tensors next = update(own[0], decay * own[0] + own[1], std::span(own).subspan(2));
    for (size_t kind = 0; kind < next.size(); ++kind)
      outputs[kind * count + index] = next[kind].to(own[0].getDType());
  }
  return outputs;
}

static Tensor getNumber(const Tensor &input, std::string_view name) {
  return getScalar(input, name).to(DType::F64);
}

static Tensors momentum(const Tensor &rate, const Tensor &step, const Tensors &inputs, double alpha,
                        double beta, const std::string &mode, double decay) {
  bool looksAhead = parseMode("mode", mode, {"standard", "nesterov"}) == 1;
  Tensor share = where(getNumber(step, "T") > 0, full({}, beta, DType::F64), 1);
  return optimize(inputs, 1, decay, [&](const Tensor &x, const Tensor &gradient, auto states) {
    Tensor velocity = alpha * states[0] + share * gradient;
    Tensor change = looksAhead ? gradient + alpha * velocity : velocity;
    return Tensors{x - getNumber(rate, "R") * change, velocity};
  });
}

static Tensors adagrad(const Tensor &rate, const Tensor &step, const Tensors &inputs,
                       double slowing, double epsilon, double decay) {
  Tensor slowed = getNumber(rate, "R") / (1 + getNumber(step, "T") * slowing);
  return optimize(inputs, 1, decay, [&](const Tensor &x, const Tensor &gradient, auto states) {
    Tensor squares = states[0] + gradient * gradient;
    return Tensors{x - slowed * gradient / (sqrt(squares) + epsilon), squares};
  });
}

static Tensors adam(const Tensor &rate, const Tensor &step, const Tensors &inputs, double alpha,
                    double beta, double epsilon, double decay, double decayAfter) {
  Tensor time = getNumber(step, "T");
  Tensor corrected =
      getNumber(rate, "R") * where(time > 0, sqrt(1 - pow(beta, time)) / (1 - pow(alpha, time)), 1);
  return optimize(inputs, 2, decay, [&](const Tensor &x, const Tensor &gradient, auto states) {
    Tensor first = alpha * states[0] + (1 - alpha) * gradient;
    Tensor second = beta * states[1] + (1 - beta) * (gradient * gradient);
    return Tensors{(1 - decayAfter) * (x - corrected * first / (sqrt(second) + epsilon)), first,
                   second};
  });
}

template <>
void registerFamily<"Training">(Registry &ops) {
  ops.add(12,
          "NegativeLogLikelihoodLoss(Tensor input, Tensor target, Tensor? weight, *, int? "
          "ignore_index, str reduction=\"mean\")",
          negativeLogLikelihood);
  ops.add(12,
          "SoftmaxCrossEntropyLoss(Tensor scores, Tensor labels, Tensor? weights, *, int? "
          "ignore_index, str reduction=\"mean\")",
          crossEntropy);
  ops.add(
      1,
      "ai.onnx.preview.training::Momentum(Tensor R, Tensor T, Tensor... inputs, *, float alpha, "
      "float beta, str mode, float norm_coefficient) -> Tensor...",
      momentum);
  ops.add(1,
          "ai.onnx.preview.training::Adagrad(Tensor R, Tensor T, Tensor... inputs, *, float "
          "decay_factor=0.0, float epsilon=1e-06, float norm_coefficient=0.0) -> Tensor...",
          adagrad);
  ops.add(
      1,
      "ai.onnx.preview.training::Adam(Tensor R, Tensor T, Tensor... inputs, *, float alpha=0.9, "
      "float beta=0.999, float epsilon=1e-06, float norm_coefficient=0.0, float "
      "norm_coefficient_post=0.0) -> Tensor...",
      adam);
}

} // namespace rushlight::ops::onnx
