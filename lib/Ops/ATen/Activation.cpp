/// Activation functions and softmax, with their gradients.
#include "rushlight/Ops/Define.h"

#include <numbers>

using namespace rushlight;
using namespace rushlight::ops;

/// An activation that `Function` defines on widened floats.
template <Tensor (*Function)(const Tensor &)>
static Tensor activation(const Tensor &self) {
  return Function(widenFloat(self)).to(self.getDType());
}

/// The chain rule, for a `derivative` that was computed from `self`.
static Tensor chain(const Tensor &grad, const Tensor &self, const Tensor &derivative) {
  DType dtype = getPromotedType({grad, self});
  return (widenAs(grad, dtype) * derivative).to(dtype);
}

template <Tensor (*Derivative)(const Tensor &)>
static Tensor gradient(const Tensor &grad, const Tensor &self) {
  return chain(grad, self, Derivative(widenFloat(self)));
}

static Tensor relu(const Tensor &self) {
  require(self.getDType() != DType::Bool, "expected numbers, got {}", self);
  return maximum(self, 0);
}

static Tensor relu6(const Tensor &self) { return minimum(relu(self), 6); }

static Tensor threshold(const Tensor &self, const Operand &limit, const Operand &value) {
  Tensor x = widen(self);
  return where(x <= limit.to(x.getDType()), value.to(self.getDType()), self);
}

static Tensor thresholdBackward(const Tensor &grad, const Tensor &self, const Operand &limit) {
  return where(widen(self) <= limit, 0, grad);
}

static Tensor hardtanh(const Tensor &self, const Operand &min, const Operand &max) {
  auto convert = [&](const Operand &bound) {
    return isInteger(bound.getDType()) && isInteger(self.getDType())
               ? bound
               : Operand(bound.to(self.getDType()));
  };
  return clamp(self, convert(min), convert(max));
}

static Tensor hardtanhBackward(const Tensor &grad, const Tensor &self, const Operand &min,
                               const Operand &max) {
  Tensor x = widenFloat(self);
  return where((x <= min) | (x >= max), 0, grad);
}

static Tensor leakyRelu(const Tensor &self, const Operand &slope) {
  requireFloat(self);
  return where(self > 0, self, self * slope);
}

static Tensor leakyReluBackward(const Tensor &grad, const Tensor &self, const Operand &slope,
                                bool /*selfIsResult*/) {
  return where(self > 0, grad, grad * slope);
}

static Tensor elu(const Tensor &self, double alpha, double factor, double inputScale) {
  Tensor x = widenFloat(self);
  Tensor negative = map(MapKind::Expm1, {scale(x, inputScale)});
  return where(x <= 0, scale(negative, alpha * factor), scale(x, factor)).to(self.getDType());
}

static Tensor eluBackward(const Tensor &grad, double alpha, double factor, double inputScale,
                          bool isResult, const Tensor &selfOrResult) {
  Tensor x = widenFloat(selfOrResult);
  Tensor negative =
      isResult ? x + alpha * factor : scale(exp(scale(x, inputScale)), alpha * factor);
  return chain(grad, selfOrResult, where(x <= 0, scale(negative, inputScale), factor));
}

static Tensor softplus(const Tensor &self, const Operand &beta, const Operand &limit) {
  Tensor x = widenFloat(self), scaled = scale(x, beta);
  return where(scaled > limit, x, log1p(exp(scaled)) / beta).to(self.getDType());
}

static Tensor softplusBackward(const Tensor &grad, const Tensor &self, const Operand &beta,
                               const Operand &limit) {
  Tensor scaled = scale(widenFloat(self), beta);
  return chain(grad, self, where(scaled > limit, 1, sigmoid(scaled)));
}

static Tensor silu(const Tensor &x) { return x / (1 + exp(-x)); }
static Tensor mish(const Tensor &x) { return x * tanh(log1p(exp(x))); }
static Tensor hardsigmoid(const Tensor &x) { return relu6(x + 3) / 6; }
static Tensor hardswish(const Tensor &x) { return x * relu6(x + 3) / 6; }
static Tensor sigmoidSlope(const Tensor &y) { return (1 - y) * y; }
static Tensor tanhSlope(const Tensor &y) { return 1 - y * y; }

static Tensor siluSlope(const Tensor &x) {
  Tensor gate = sigmoid(x);
  return gate * (1 + x * (1 - gate));
}

static Tensor mishSlope(const Tensor &x) {
  Tensor gate = tanh(log1p(exp(x)));
  return gate + x * sigmoid(x) * tanhSlope(gate);
}

static Tensor hardsigmoidBackward(const Tensor &grad, const Tensor &self) {
  return where((self > -3) & (self < 3), grad * (1.0 / 6), 0);
}

static Tensor hardswishBackward(const Tensor &grad, const Tensor &self) {
  return where(self <= -3, 0, where(self < 3, chain(grad, self, widenFloat(self) / 3 + 0.5), grad));
}

static Tensor celu(const Tensor &self, double alpha) {
  require(alpha != 0, "alpha must not be 0");
  return elu(self, alpha, 1, 1 / alpha);
}

static Tensor selu(const Tensor &self) {
  return elu(self, 1.6732632423543772, 1.0507009873554805, 1);
}

static Tensor shrinkBackward(const Tensor &grad, const Tensor &self, const Operand &limit) {
  requireFloat(self);
  return where(abs(self) <= limit, 0, grad);
}

static Tensor hardshrink(const Tensor &self, const Operand &limit) {
  return shrinkBackward(self, self, limit);
}

static Tensor softshrink(const Tensor &self, double limit) {
  require(limit >= 0, "lambda must not be negative");
  Tensor x = widenFloat(self);
  return where(abs(x) <= limit, 0, where(x > 0, x - limit, x + limit)).to(self.getDType());
}

static Tensor preluKernel(const Tensor &self, const Tensor &weight) {
  requireSameDType(self, weight);
  return leakyRelu(self, weight);
}

static Tensor prelu(const Tensor &self, const Tensor &weight) {
  require(weight.getRank() <= 1, "expected one slope, or one for each channel, got {}", weight);
  Shape sizes = self.getRank() < 2
                    ? Shape(self.getRank(), 1)
                    : withSize(Shape(self.getRank(), 1), 1, weight.getElementCount());
  require(eq(product(sizes), weight.getElementCount()), "{} has no channels for the slopes {}",
          self, weight);
  return preluKernel(self, broadcastTo(reshape(weight, sizes), self.getSizes()));
}

static TensorPair preluBackward(const Tensor &grad, const Tensor &self, const Tensor &weight) {
  return {where(self > 0, grad, grad * weight), where(self > 0, 0, grad * self)};
}

static constexpr double geluCubic = 0.044715;
static constexpr double sqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

/// `erf(x / sqrt(2))`, or the tanh that stands in for it.
static Tensor getGeluCurve(const Tensor &x, const std::string &approximate) {
  require(approximate == "none" || approximate == "tanh",
          "expected approximate to be none or tanh, got '{}'", approximate);
  if (approximate == "tanh")
    return tanh(sqrtTwoOverPi * (x + geluCubic * (x * x * x)));
  return map(MapKind::Erf, {x * (std::numbers::sqrt2 / 2)});
}

static Tensor gelu(const Tensor &self, const std::string &approximate) {
  Tensor x = widenFloat(self);
  return (x * 0.5 * (1 + getGeluCurve(x, approximate))).to(self.getDType());
}

static Tensor geluBackward(const Tensor &grad, const Tensor &self, const std::string &approximate) {
  Tensor x = widenFloat(self), curve = getGeluCurve(x, approximate);
  Tensor density =
      approximate == "tanh" ? tanhSlope(curve) * (1 + 3 * geluCubic * (x * x)) : exp(x * x * -0.5);
  return chain(grad, self, 0.5 * (1 + curve) + x * (density * (sqrtTwoOverPi / 2)));
}

static Tensor glu(const Tensor &self, int64_t dim) {
  SymInt size = self.getSize(dim), half = floorDiv(size, 2);
  require(eq(half * 2, size), "dimension {} must have an even size, got {}", dim, size);
  Tensor x = widenFloat(self);
  return (slice(x, dim, 0, half) * sigmoid(slice(x, dim, half, half))).to(self.getDType());
}

static Tensor gluBackward(const Tensor &grad, const Tensor &self, int64_t dim) {
  Shape sizes = glu(self, dim).getSizes();
  int64_t axis = self.getAxis(dim);
  Tensor x = widen(self), g = widenFloat(matchSizes(grad, sizes, "the gradient")).to(x.getDType());
  Tensor value = slice(x, axis, 0, sizes[axis]),
         gate = sigmoid(slice(x, axis, sizes[axis], sizes[axis]));
  return concatenate({g * gate, sigmoidSlope(gate) * value * g}, axis).to(self.getDType());
}

/// The second result is for the gradient, which here has no need of it.
static TensorPair logSigmoidForward(const Tensor &self) {
  return {logSigmoid(self), exp(-abs(self))};
}

static Tensor logSigmoidBackward(const Tensor &grad, const Tensor &self,
                                 const Tensor & /*buffer*/) {
  return chain(grad, self, sigmoid(-widenFloat(self)));
}

template <Tensor (Softmax::*Result)() const>
static Tensor softmaxAs(const Tensor &self, int64_t dim, std::optional<DType> dtype) {
  Tensor x = self.to(dtype.value_or(self.getDType()));
  return (Softmax(x, x.getAxes({dim})).*Result)().to(x.getDType());
}

template <Tensor (Softmax::*Result)() const>
static Tensor softmaxKernel(const Tensor &self, int64_t dim, bool halfToFloat) {
  return softmaxAs<Result>(halfToFloat ? widen(self) : self, dim, std::nullopt);
}

static Tensor softmaxBackward(const Tensor &grad, const Tensor &output, int64_t dim, DType dtype) {
  Tensor y = widenFloat(output), g = widenFloat(matchSizes(grad, y.getSizes(), "the gradient"));
  return (y * (g - sum(g * y, y.getAxes({dim}), KeepDim))).to(dtype);
}

static Tensor logSoftmaxBackward(const Tensor &grad, const Tensor &output, int64_t dim,
                                 DType dtype) {
  Tensor y = widenFloat(output), g = widenFloat(matchSizes(grad, y.getSizes(), "the gradient"));
  return (g - exp(y) * sum(g, y.getAxes({dim}), KeepDim)).to(dtype);
}

template <>
void ops::registerFamily<"Activation">(OpRegistry &ops) {
  ops.addPointwise("aten::relu(Tensor self) -> Tensor", relu);
  ops.addPointwise("aten::relu6(Tensor self) -> Tensor", relu6);
  ops.addPointwise("aten::threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor",
                   threshold);
  ops.addPointwise(
      "aten::threshold_backward(Tensor grad_output, Tensor self, Scalar threshold) -> Tensor",
      thresholdBackward);
  ops.addPointwise("aten::hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor",
                   hardtanh);
  ops.addPointwise("aten::hardtanh_backward(Tensor grad_output, Tensor self, Scalar min_val, "
                   "Scalar max_val) -> Tensor",
                   hardtanhBackward);
  ops.addPointwise("aten::leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor",
                   leakyRelu);
  ops.addPointwise("aten::leaky_relu_backward(Tensor grad_output, Tensor self, Scalar "
                   "negative_slope, bool self_is_result) -> Tensor",
                   leakyReluBackward);
  ops.addPointwise(
      "aten::elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor",
      elu);
  ops.addPointwise("aten::elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar "
                   "input_scale, bool is_result, Tensor self_or_result) -> Tensor",
                   eluBackward);
  ops.addPointwise("aten::softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor",
                   softplus);
  ops.addPointwise("aten::softplus_backward(Tensor grad_output, Tensor self, Scalar beta, Scalar "
                   "threshold) -> Tensor",
                   softplusBackward);
  ops.addPointwise("aten::sigmoid(Tensor self) -> Tensor", sigmoid);
  ops.addPointwise("aten::sigmoid_backward(Tensor grad_output, Tensor output) -> Tensor",
                   gradient<sigmoidSlope>);
  ops.addPointwise("aten::tanh_backward(Tensor grad_output, Tensor output) -> Tensor",
                   gradient<tanhSlope>);
  ops.addPointwise("aten::log_sigmoid(Tensor self) -> Tensor", logSigmoid);
  ops.addPointwise("aten::silu(Tensor self) -> Tensor", [](const Tensor &self) {
    return isComplex(self.getDType()) ? silu(self) : activation<silu>(self);
  });
  ops.addPointwise("aten::silu_backward(Tensor grad_output, Tensor self) -> Tensor",
                   gradient<siluSlope>);
  ops.addPointwise("aten::mish(Tensor self) -> Tensor", activation<mish>);
  ops.addPointwise("aten::hardsigmoid(Tensor self) -> Tensor", activation<hardsigmoid>);
  ops.addPointwise("aten::hardswish(Tensor self) -> Tensor", activation<hardswish>);
  ops.addPointwise("aten::gelu(Tensor self, *, str approximate=\"none\") -> Tensor", gelu);
  ops.addPointwise(
      "aten::gelu_backward(Tensor grad_output, Tensor self, *, str approximate=\"none\") -> Tensor",
      geluBackward);
  ops.add("aten::glu(Tensor self, int dim=-1) -> Tensor", glu);
  ops.add("aten::glu_backward(Tensor grad_output, Tensor self, int dim) -> Tensor", gluBackward);
  ops.addPointwise("aten::mish_backward(Tensor grad_output, Tensor self) -> Tensor",
                   gradient<mishSlope>);
  ops.addPointwise("aten::hardsigmoid_backward(Tensor grad_output, Tensor self) -> Tensor",
                   hardsigmoidBackward);
  ops.addPointwise("aten::hardswish_backward(Tensor grad_output, Tensor self) -> Tensor",
                   hardswishBackward);
  ops.addPointwise("aten::celu(Tensor self, Scalar alpha=1.) -> Tensor", celu);
  ops.addPointwise("aten::selu(Tensor self) -> Tensor", selu);
  ops.addPointwise("aten::hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor", hardshrink);
  ops.addPointwise(
      "aten::hardshrink_backward(Tensor grad_out, Tensor self, Scalar lambd) -> Tensor",
      shrinkBackward);
  ops.addPointwise("aten::softshrink(Tensor self, Scalar lambd=0.5) -> Tensor", softshrink);
  ops.addPointwise(
      "aten::softshrink_backward(Tensor grad_output, Tensor self, Scalar lambd) -> Tensor",
      shrinkBackward);
  ops.add("aten::prelu(Tensor self, Tensor weight) -> Tensor", prelu);
  ops.addPointwise("aten::_prelu_kernel(Tensor self, Tensor weight) -> Tensor", preluKernel);
  ops.add("aten::_prelu_kernel_backward(Tensor grad_output, Tensor self, Tensor weight) -> "
          "(Tensor, Tensor)",
          preluBackward);
  ops.add("aten::log_sigmoid_forward(Tensor self) -> (Tensor output, Tensor buffer)",
          logSigmoidForward);
  ops.add("aten::log_sigmoid_backward(Tensor grad_output, Tensor self, Tensor buffer) -> Tensor",
          logSigmoidBackward);

  ops.add("aten::softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
          softmaxAs<&Softmax::getProbabilities>);
  ops.add("aten::_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
          softmaxAs<&Softmax::getSafeProbabilities>);
  ops.add("aten::log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
          softmaxAs<&Softmax::getLogProbabilities>);
  ops.add("aten::_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
          softmaxKernel<&Softmax::getProbabilities>);
  ops.add("aten::_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
          softmaxKernel<&Softmax::getLogProbabilities>);
  ops.add("aten::_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType "
          "input_dtype) -> Tensor",
          softmaxBackward);
  ops.add("aten::_log_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType "
          "input_dtype) -> Tensor",
          logSoftmaxBackward);
}
