/// Loss functions and their gradients.
#include "rushlight/Ops/Define.h"

#include <numbers>

using namespace rushlight;
using namespace rushlight::ops;

enum class Reduction : uint8_t { None, Mean, Sum };

static Reduction toReduction(int64_t code) {
  require(code >= 0 && code <= 2, "there is no reduction with code {}", code);
  return Reduction(code);
}

static Tensor sumAll(const Tensor &x) { return sum(x, getAxisRange(x.getRank())); }

/// `count` is what a mean divides by.
static Tensor reduceLosses(const Tensor &losses, int64_t code, const Operand &count) {
  Reduction reduction = toReduction(code);
  if (reduction == Reduction::None)
    return losses;
  return reduction == Reduction::Mean ? sumAll(losses) / count : sumAll(losses);
}

/// The loss that `function` gives for widened operands, reduced and rounded.
template <typename Function>
static Tensor elementLoss(const Tensor &self, const Tensor &target, int64_t reduction,
                          Function function) {
  DType dtype = getPromotedType({self, target});
  requireFloat(self.to(dtype));
  Tensor losses = function(widenAs(self, dtype), widenAs(target, dtype));
  return reduceLosses(losses, reduction, losses.getElementCount()).to(dtype);
}

static Tensor mseLoss(const Tensor &self, const Tensor &target, int64_t reduction) {
  return elementLoss(self, target, reduction,
                     [](const Tensor &x, const Tensor &y) { return pow(x - y, 2); });
}

static Tensor l1Loss(const Tensor &self, const Tensor &target, int64_t reduction) {
  if (isComplex(getPromotedType({self, target})))
    return l1Loss(abs(self - target), Operand(0), reduction);
  return elementLoss(self, target, reduction,
                     [](const Tensor &x, const Tensor &y) { return abs(x - y); });
}

/// The gradient of an `elementLoss`, where `function` gives each element's derivative.
template <typename Function>
static Tensor elementLossBackward(const Tensor &grad, const Tensor &self, const Tensor &target,
                                  int64_t reduction, Function function) {
  Tensor result = function(widenFloat(self), widen(target)) * widen(grad);
  if (toReduction(reduction) == Reduction::Mean)
    result = result / self.getElementCount();
  return result.to(self.getDType());
}

static Tensor mseLossBackward(const Tensor &grad, const Tensor &self, const Tensor &target,
                              int64_t reduction) {
  return elementLossBackward(grad, self, target, reduction,
                             [](const Tensor &x, const Tensor &y) { return 2 * (x - y); });
}

static Tensor smoothL1Loss(const Tensor &self, const Tensor &target, int64_t reduction,
                           double beta) {
  require(beta >= 0, "beta must not be negative");
  return elementLoss(self, target, reduction, [&](const Tensor &x, const Tensor &y) {
    Tensor error = abs(x - y);
    return where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta);
  });
}

static Tensor smoothL1LossBackward(const Tensor &grad, const Tensor &self, const Tensor &target,
                                   int64_t reduction, double beta) {
  return elementLossBackward(grad, self, target, reduction, [&](const Tensor &x, const Tensor &y) {
    return where(x - y <= -beta, -1, where(x - y >= beta, 1, (x - y) / beta));
  });
}

static Tensor huberLoss(const Tensor &self, const Tensor &target, int64_t reduction, double delta) {
  require(delta > 0, "delta must be positive");
  return elementLoss(self, target, reduction, [&](const Tensor &x, const Tensor &y) {
    Tensor error = abs(x - y);
    return where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta));
  });
}

static Tensor huberLossBackward(const Tensor &grad, const Tensor &self, const Tensor &target,
                                int64_t reduction, double delta) {
  return elementLossBackward(grad, self, target, reduction, [&](const Tensor &x, const Tensor &y) {
    return clamp(x - y, -delta, delta);
  });
}

static Tensor klDivergence(const Tensor &self, const Tensor &target, int64_t reduction,
                           bool isLogTarget) {
  return elementLoss(self, target, reduction, [&](const Tensor &x, const Tensor &y) {
    return isLogTarget ? exp(y) * (y - x) : where(equal(y, 0), 0, y * log(y)) - y * x;
  });
}

static Tensor poissonLoss(const Tensor &input, const Tensor &target, bool isLogInput,
                          bool addsStirling, double eps, int64_t reduction) {
  DType dtype = getFloatType(getPromotedType({input, target}));
  return elementLoss(input.to(dtype), target.to(dtype), reduction,
                     [&](const Tensor &x, const Tensor &y) {
                       Tensor losses = isLogInput ? exp(x) - y * x : x - y * log(x + eps);
                       Tensor logFactorial = y * log(y) - y + 0.5 * log(2 * std::numbers::pi * y);
                       return addsStirling ? losses + where(y <= 1, 0, logFactorial) : losses;
                     });
}

static Tensor cosineEmbeddingLoss(const Tensor &first, const Tensor &second, const Tensor &target,
                                  double margin, int64_t reduction) {
  int64_t axis = target.getRank();
  require(axis <= 1, "expected a target of rank 0 or 1, got {}", target);
  requireRank(first, axis + 1, "the first input");
  requireRank(second, axis + 1, "the second input");
  DType dtype = getFloatType(getPromotedType({first, second}));
  Tensor a = widenFloat(first.to(dtype)), b = widenAs(second, dtype);
  auto getSquaredNorm = [&](const Tensor &x) { return sum(x * x, {axis}) + 1e-12; };
  Tensor cosine = sum(a * b, {axis}) / sqrt(getSquaredNorm(a) * getSquaredNorm(b));
  Tensor losses = where(equal(target, 1), 1 - cosine, 0) +
                  where(equal(target, -1), maximum(cosine - margin, 0), 0);
  return reduceLosses(losses, reduction, losses.getElementCount()).to(dtype);
}

static Tensor bce(const Tensor &self, const Tensor &target, const OptionalTensor &weight,
                  int64_t reduction) {
  Tensor matched = matchSizes(target, self.getSizes(), "the target");
  Tensor result = elementLoss(self, matched, reduction, [&](const Tensor &x, const Tensor &y) {
    Tensor losses = (y - 1) * maximum(log1p(-x), -100) - y * maximum(log(x), -100);
    return weight ? losses * *weight : losses;
  });
  return guardAll(result, (minimum(self, matched) >= 0) & (maximum(self, matched) <= 1),
                  makeMessage("{} probabilities do not lie between 0 and 1"));
}

static Tensor bceBackward(const Tensor &grad, const Tensor &self, const Tensor &target,
                          const OptionalTensor &weight, int64_t reduction) {
  return elementLossBackward(grad, self, target, reduction, [&](const Tensor &x, const Tensor &y) {
    Tensor slope = (x - y) / maximum((1 - x) * x, 1e-12);
    return weight ? slope * *weight : slope;
  });
}

static Tensor bceWithLogits(const Tensor &self, const Tensor &target, const OptionalTensor &weight,
                            const OptionalTensor &positiveWeight, int64_t reduction) {
  return elementLoss(self, target, reduction, [&](const Tensor &x, const Tensor &y) {
    Tensor logProbability = logSigmoid(x);
    if (positiveWeight)
      logProbability = logProbability * ((widen(*positiveWeight) - 1) * y + 1);
    Tensor losses = (1 - y) * x - logProbability;
    return weight ? losses * *weight : losses;
  });
}

namespace {
/// The class that each sample should have, for scores of sizes [classes] or [batch, classes, ...].
struct Targets {
  Targets(const Tensor &self, const Tensor &target, const OptionalTensor &weight, SymInt ignored) {
    requireFloat(self);
    scores = moveAxis(self, self.getRank() > 1, -1);
    SymInt classCount = scores.getSize(-1);
    Tensor given = matchSizes(target, getSizeRange(scores, 0, scores.getRank() - 1), "the target");
    given = given.getDType() == DType::U8 ? given.to(DType::I64) : given;
    isIgnored = equal(given, ignored);
    classes = checkIndices(where(isIgnored, 0, given), classCount, self.getRank() > 1);
    DType dtype = getComputeType(self.getDType());
    classWeights = weight ? matchSizes(*weight, {classCount}, "the weight").to(dtype)
                          : full({classCount}, 1, dtype);
    weights = where(isIgnored, 0, weight ? gather(classWeights, {classes}) : full({}, 1, dtype));
  }

  /// The negative log-likelihood of each sample.
  Tensor getLosses() const {
    std::vector<Tensor> indices;
    for (int64_t axis = 0; axis < classes.getRank(); ++axis)
      indices.push_back(getIndexAlong(classes.getSizes(), axis));
    indices.push_back(classes);
    return where(isIgnored, 0, -widen(gather(scores, indices)) * weights);
  }

  /// With the classes on the last axis.
  Tensor scores;
  Tensor classWeights;
  /// For each sample.
  Tensor isIgnored, classes, weights;
};
} // namespace

static TensorPair nllLossForward(const Tensor &self, const Tensor &target,
                                 const OptionalTensor &weight, int64_t reduction, SymInt ignored) {
  Targets targets(self, target, weight, ignored);
  DType dtype = self.getDType();
  Tensor total = sumAll(targets.weights);
  bool hasTotal = toReduction(reduction) != Reduction::None || self.getRank() == 1;
  return {reduceLosses(targets.getLosses(), reduction, total).to(dtype),
          hasTotal ? total.to(dtype) : full({}, 0, dtype)};
}

static Tensor nllLoss(const Tensor &self, const Tensor &target, const OptionalTensor &weight,
                      int64_t reduction, SymInt ignored) {
  return std::get<0>(nllLossForward(self, target, weight, reduction, ignored));
}

static Tensor nllLossBackward(const Tensor &grad, const Tensor &self, const Tensor &target,
                              const OptionalTensor &weight, int64_t reduction, SymInt ignored,
                              const Tensor &totalWeight) {
  Targets targets(self, target, weight, ignored);
  auto toScalar = [](const Tensor &tensor) {
    require(eq(tensor.getElementCount(), 1), "expected a tensor of one element, got {}", tensor);
    return widen(reshape(tensor, {}));
  };
  bool isPerSample = toReduction(reduction) == Reduction::None && self.getRank() > 1;
  Tensor g = isPerSample ? widen(matchSizes(grad, targets.classes.getSizes(), "the gradient"))
                         : toScalar(grad);
  if (toReduction(reduction) == Reduction::Mean)
    g = g / toScalar(totalWeight);
  Tensor perSample = unsqueeze(where(targets.isIgnored, 0, -g * targets.weights), -1);
  Tensor isTarget = equal(unsqueeze(targets.classes, -1), iota(targets.scores.getSize(-1)));
  return moveAxis(where(isTarget, perSample, 0), -1, self.getRank() > 1).to(self.getDType());
}

/// For targets that give each class a probability.
static Tensor softCrossEntropy(const Tensor &logProbabilities, const Tensor &target,
                               const OptionalTensor &weight, int64_t reduction, double smoothing) {
  int64_t axis = logProbabilities.getRank() > 1;
  Tensor scores = moveAxis(logProbabilities, axis, -1);
  SymInt classCount = scores.getSize(-1);
  Tensor wanted =
      widen(moveAxis(matchSizes(target, logProbabilities.getSizes(), "the target"), axis, -1));
  if (smoothing > 0)
    wanted =
        wanted * (1 - smoothing) + smoothing / Tensor::fromInteger(classCount, wanted.getDType());
  if (weight)
    wanted = wanted * matchSizes(*weight, {classCount}, "the weight");
  Tensor losses = -sum(scores * wanted, scores.getAxes({-1}));
  return reduceLosses(losses, reduction, losses.getElementCount());
}

static Tensor crossEntropy(const Tensor &self, const Tensor &target, const OptionalTensor &weight,
                           int64_t reduction, SymInt ignored, double smoothing) {
  require(smoothing >= 0 && smoothing <= 1, "label smoothing must lie between 0 and 1");
  DType dtype = self.getDType();
  Softmax softmax(self, {self.getAxis(self.getRank() > 1)});
  if (isFloat(target.getDType()))
    return softCrossEntropy(softmax.getLogProbabilities(), target, weight, reduction, smoothing)
        .to(dtype);
  Targets targets(softmax.getLogProbabilities().to(dtype), target, weight, ignored);
  Tensor losses = targets.getLosses();
  if (smoothing > 0) {
    Tensor uniform =
        -mean(widen(targets.scores) * targets.classWeights, targets.scores.getAxes({-1}));
    losses = (1 - smoothing) * losses + smoothing * where(targets.isIgnored, 0, uniform);
  }
  return reduceLosses(losses, reduction, sumAll(targets.weights)).to(dtype);
}

template <>
void ops::registerFamily<"Loss">(OpRegistry &ops) {
  ops.add("aten::mse_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", mseLoss);
  ops.add("aten::mse_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction) "
          "-> Tensor",
          mseLossBackward);
  ops.add("aten::l1_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", l1Loss);
  ops.add("aten::binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, "
          "Tensor? pos_weight=None, int reduction=1) -> Tensor",
          bceWithLogits);
  ops.add("aten::nll_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, SymInt "
          "ignore_index=-100) -> Tensor",
          nllLoss);
  ops.add("aten::nll_loss_nd(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, "
          "SymInt ignore_index=-100) -> Tensor",
          nllLoss);
  ops.add("aten::nll_loss_forward(Tensor self, Tensor target, Tensor? weight, int reduction, "
          "SymInt ignore_index) -> (Tensor output, Tensor total_weight)",
          nllLossForward);
  ops.add("aten::nll_loss_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? weight, "
          "int reduction, SymInt ignore_index, Tensor total_weight) -> Tensor",
          nllLossBackward);
  ops.add("aten::cross_entropy_loss(Tensor self, Tensor target, Tensor? weight=None, int "
          "reduction=1, SymInt ignore_index=-100, float label_smoothing=0.) -> Tensor",
          crossEntropy);
  ops.add("aten::nll_loss2d(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, "
          "SymInt ignore_index=-100) -> Tensor",
          nllLoss);
  ops.add("aten::nll_loss2d_forward(Tensor self, Tensor target, Tensor? weight, int reduction, "
          "SymInt ignore_index) -> (Tensor output, Tensor total_weight)",
          nllLossForward);
  ops.add("aten::nll_loss2d_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? "
          "weight, int reduction, SymInt ignore_index, Tensor total_weight) -> Tensor",
          nllLossBackward);
  ops.add(
      "aten::smooth_l1_loss(Tensor self, Tensor target, int reduction=1, float beta=1.) -> Tensor",
      smoothL1Loss);
  ops.add("aten::smooth_l1_loss_backward(Tensor grad_output, Tensor self, Tensor target, int "
          "reduction, float beta) -> Tensor",
          smoothL1LossBackward);
  ops.add("aten::huber_loss(Tensor self, Tensor target, int reduction=1, float delta=1.) -> Tensor",
          huberLoss);
  ops.add("aten::huber_loss_backward(Tensor grad_output, Tensor self, Tensor target, int "
          "reduction, float delta) -> Tensor",
          huberLossBackward);
  ops.add("aten::poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float "
          "eps, int reduction) -> Tensor",
          poissonLoss);
  ops.add("aten::cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float "
          "margin=0., int reduction=1) -> Tensor",
          cosineEmbeddingLoss);
  ops.add("aten::kl_div(Tensor self, Tensor target, int reduction=1, *, bool log_target=False) -> "
          "Tensor",
          klDivergence);
  ops.add("aten::binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int "
          "reduction=1) -> Tensor",
          bce);
  ops.add("aten::binary_cross_entropy_backward(Tensor grad_output, Tensor self, Tensor target, "
          "Tensor? weight=None, int reduction=1) -> Tensor",
          bceBackward);
}
