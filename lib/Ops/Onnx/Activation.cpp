/// Activation functions, and softmax with its kin.
#include "Layers.h"

#include <numbers>

namespace rushlight::ops::onnx {

static Tensor parametricRelu(const Tensor &x, const Tensor &slope) {
  requireSameDType(x, slope);
  return where(x < 0, x * broadcastTo(slope, x.getSizes()), x);
}

static Tensor hardSigmoid(const Tensor &x, double alpha, double beta) {
  return clamp(widenFloat(x) * alpha + beta, 0, 1).to(x.getDType());
}

static Tensor shrink(const Tensor &input, double bias, double limit) {
  Tensor x = isInteger(input.getDType()) ? input.to(DType::F64) : widenFloat(input);
  return where(x < -limit, x + bias, where(x > limit, x - bias, 0)).to(input.getDType());
}

static Tensor softsign(const Tensor &input) {
  Tensor x = widenFloat(input);
  return (x / (1 + abs(x))).to(input.getDType());
}

static Tensor swish(const Tensor &input, double alpha) {
  Tensor x = widenFloat(input);
  return (x / (1 + exp(-scale(x, alpha)))).to(input.getDType());
}

/// The approximation is spelled as a sigmoid, as `1 + tanh` cancels where it is small.
static Tensor applyGelu(const Tensor &input, const std::string &approximate) {
  if (approximate != "tanh")
    return aten("gelu", input, approximate);
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  Tensor x = widenFloat(input);
  return (x / (1 + exp(-slope * (x + 0.044715 * (x * x * x))))).to(input.getDType());
}

/// `gate` is widened.
static Tensor applyGate(const Tensor &gate, const Tensor &values) {
  return (gate * widenFloat(matchSizes(values, gate.getSizes(), "B"))).to(values.getDType());
}

static Tensor swishGate(const Tensor &a, const Tensor &b, double alpha) {
  return applyGate(swish(widen(a), alpha), b);
}

static Tensor geluGate(const Tensor &a, const Tensor &b, const std::string &approximate) {
  return applyGate(applyGelu(widen(a), approximate), b);
}

static Tensor softmax(const Tensor &x, const Axes &axes) {
  return Softmax(x, axes).getProbabilities();
}

Tensor logSoftmax(const Tensor &x, const Axes &axes) {
  // The term of a maximum is 1. It stays out of the sum, where it would swamp small ones.
  Softmax steps(x, axes);
  Tensor isMax = equal(steps.shifted, 0);
  Tensor ties = sum(isMax.to(steps.shifted.getDType()), axes, KeepDim) - 1;
  return steps.shifted - log1p(sum(where(isMax, 0, steps.exponentials), axes, KeepDim) + ties);
}

template <auto Function>
static Tensor applyAlong(const Tensor &x, int64_t axis) {
  return Function(x, {x.getAxis(axis)}).to(x.getDType());
}

/// Before opset 13, these ops treat all axes from `axis` on as one.
template <auto Function>
static Tensor applyFrom(const Tensor &x, int64_t axis) {
  return Function(x, getAxisRange(x.getAxis(axis), x.getRank())).to(x.getDType());
}

static Tensor hardmax(const Tensor &x, int64_t axis) {
  if (x.getElementCount() == 0)
    return x;
  return equal(getIndexAlong(x.getSizes(), x.getAxis(axis)), aten("argmax", x, axis, true))
      .to(x.getDType());
}

static Tensor hardmaxFrom(const Tensor &x, int64_t axis) {
  Shape rows = getSizeRange(x, 0, x.getAxis(axis));
  SymInt length = product(getSizeRange(x, x.getAxis(axis), x.getRank()));
  return reshape(hardmax(reshape(x, concat(rows, {length})), -1), x.getSizes());
}

template <>
void registerFamily<"Activation">(Registry &ops) {
  ops.addAten(6, "Relu(Tensor X)", "relu");
  ops.addAten(6, "LeakyRelu(Tensor X, *, float alpha=0.01)", "leaky_relu");
  ops.add(7, "PRelu(Tensor X, Tensor slope)", parametricRelu);
  ops.add(10, "ThresholdedRelu(Tensor X, *, float alpha=1.0)",
          [](const Tensor &x, double alpha) { return where(widenFloat(x) > alpha, x, 0); });
  ops.addAten(6, "Elu(Tensor X, *, float alpha=1.0)", "elu");
  ops.addAten(6, "Selu(Tensor X, *, float alpha=1.67326319, float gamma=1.05070102)", "elu");
  ops.addAten(12, "Celu(Tensor X, *, float alpha=1.0)", "celu");
  ops.add(20, "Gelu(Tensor X, *, str approximate=\"none\")", applyGelu);
  ops.addAten(6, "Sigmoid(Tensor X)", "sigmoid");
  ops.add(6, "HardSigmoid(Tensor X, *, float alpha=0.2, float beta=0.5)", hardSigmoid);
  ops.addAten(14, "HardSwish(Tensor X)", "hardswish");
  ops.addAten(18, "Mish(Tensor X)", "mish");
  ops.add(1, "Softplus(Tensor X)", [](const Tensor &x) { return -logSigmoid(-x); });
  ops.add(1, "Softsign(Tensor input)", softsign);
  ops.add(9, "Shrink(Tensor input, *, float bias=0.0, float lambd=0.5)", shrink);
  ops.add(24, "Swish(Tensor X, *, float alpha=1.0)", swish);
  ops.add(28, "SwiGLU(Tensor A, Tensor B, *, float alpha=1.0)", swishGate);
  ops.add(29, "GeGLU(Tensor A, Tensor B, *, str approximate=\"none\")", geluGate);

  ops.add(1, "Softmax(Tensor input, *, int axis=1)", applyFrom<softmax>);
  ops.add(13, "Softmax(Tensor input, *, int axis=-1)", applyAlong<softmax>);
  ops.add(1, "LogSoftmax(Tensor input, *, int axis=1)", applyFrom<logSoftmax>);
  ops.add(13, "LogSoftmax(Tensor input, *, int axis=-1)", applyAlong<logSoftmax>);
  ops.add(1, "Hardmax(Tensor input, *, int axis=1)", hardmaxFrom);
  ops.add(13, "Hardmax(Tensor input, *, int axis=-1)", hardmax);
}

} // namespace rushlight::ops::onnx
