/// The loss of connectionist temporal classification, and its gradient. A path through the frames
/// visits *states*: a target's labels, with a blank before, between and after them.
#include "Matrices.h"

using namespace rushlight;
using namespace rushlight::ops;

static Tensor toTensor(const Tensor &lengths) {
  require(isInteger(lengths.getDType()), "expected lengths that are integers, got {}", lengths);
  return flatten(lengths).to(DType::I64);
}

static Tensor toTensor(const Shape &lengths) {
  Tensors items = {full({0}, 0, DType::I64)};
  for (SymInt length : lengths)
    items.push_back(full({1}, length, DType::I64));
  return concatenate(items, 0);
}

static SymInt findLongest(const Tensor &lengths) {
  return readInteger(clamp(amax(toTensor(lengths), {0}), 0, maxSize), {0, maxSize});
}

static SymInt findLongest(const Shape &lengths) {
  SymInt longest = 0;
  for (SymInt length : lengths)
    longest = max(longest, length);
  return longest;
}

static Tensor checkLengths(const Tensor &given, SymInt batch, SymInt limit, std::string_view name) {
  Tensor lengths = matchSizes(given, {batch}, name);
  return guard(lengths, (lengths >= 0) & (lengths <= limit),
               makeMessage("{} must lie from 0 to {}, got {}", name, limit));
}

/// What lies `count` states earlier.
static Tensor shiftStates(const Tensor &states, int64_t count, const Operand &fill) {
  Tensor places = iota(states.getSize(1)) - count;
  Tensor shifted = transpose(gather(transpose(states, 0, 1), {maximum(places, 0)}), 0, 1);
  return where(places >= 0, shifted, fill);
}

/// The log-probability of all paths from the state `first` to each state of each frame, and to each
/// of the last frame that is live.
static TensorPair walk(const Tensor &scores, const Tensor &labels, const Tensor &isLive,
                       const Operand &first) {
  Tensor maySkip = ~equal(labels, shiftStates(labels, 2, -1));
  Tensor start = log(equal(iota(labels.getSize(1)), first).to(DType::F64));
  Tensors initial = {scores, broadcastTo(start, labels.getSizes())};
  Tensors last = runLoop(scores.getSize(0), initial, [&](SymInt frame, const Tensors &carried) {
    const Tensor &stay = carried[1];
    Tensor step = shiftStates(stay, 1, -infinity);
    Tensor skip = where(maySkip, shiftStates(stay, 2, -infinity), -infinity);
    Tensor best = maximum(maximum(stay, step), skip), shift = where(best > -infinity, best, 0);
    Tensor next = log(exp(stay - shift) + exp(step - shift) + exp(skip - shift)) + shift +
                  getRow(scores, frame);
    return Tensors{withRow(carried[0], frame, next), where(getRow(isLive, frame), next, stay)};
  });
  return {last[0], last[1]};
}

namespace {
class Lattice {
public:
  template <typename Lengths>
  Lattice(const Tensor &logProbabilities, const Tensor &targets, const Lengths &inputLengths,
          const Lengths &targetLengths, int64_t blank) {
    requireRank(logProbabilities, 3, "the log-probabilities");
    requireFloat(logProbabilities);
    all = logProbabilities.to(DType::F64);
    SymInt frames = all.getSize(0), batch = all.getSize(1), classes = all.getSize(2);
    require(all.getElementCount() > 0, "the log-probabilities {} must not be empty",
            logProbabilities);
    require(blank >= 0 && blank < classes, "the blank {} is not one of {} classes", blank, classes);
    Tensor lengths = checkLengths(toTensor(inputLengths), batch, frames, "the input lengths");
    isLive = getIndexAlong({frames, 1, 1}, 0) < unsqueeze(lengths, 1);
    findLabels(targets, toTensor(targetLengths), findLongest(targetLengths), blank);
    scores = where(iota(labels.getSize(1)) <= lastState, gather(all, getPlaces()), -infinity);
    auto [each, atEnd] = walk(scores, labels, isLive, 0);
    forward = each;
    auto take = [&](const Tensor &state) {
      return gather(atEnd, {unsqueeze(iota(batch), 1), state});
    };
    losses = -logAddExp(take(lastState),
                        where(lastState > 0, take(maximum(lastState - 1, 0)), -infinity));
  }

  Tensor getLosses() const { return flatten(losses); }
  Tensor getForward() const { return transpose(forward, 0, 1); }

  /// As in PyTorch, it is the gradient for the operand of a log-softmax.
  Tensor getGradient(const Tensor &grad, bool ignoresInfinity) const {
    auto mirror = [](const Tensor &states) { return reverse(reverse(states, 0), 2); };
    Tensor backward =
        mirror(std::get<0>(walk(mirror(scores), reverse(labels, 1), reverse(isLive, 0),
                                labels.getSize(1) - 1 - lastState)));
    Tensor shares = where(scores > -infinity, exp(forward + backward - scores + losses), 0);
    Tensor expected =
        scatter(Combiner::Sum, full(all.getSizes(), 0, DType::F64), shares, getPlaces());
    Tensor isImpossible = equal(losses, infinity);
    Tensor slopes = where(isImpossible | equal(all, -infinity), notANumber, exp(all) - expected);
    Tensor weights =
        unsqueeze(matchSizes(grad, {all.getSize(1)}, "the gradient"), 1).to(DType::F64);
    return where(ignoresInfinity ? isLive & ~isImpossible : isLive, slopes * weights, 0);
  }

private:
  /// The targets are the rows of a matrix, or follow each other in a vector.
  void findLabels(const Tensor &targets, const Tensor &given, SymInt longest, int64_t blank) {
    require(targets.getRank() == 1 || targets.getRank() == 2,
            "expected a vector or a matrix, got {}", targets);
    SymInt batch = all.getSize(1), width = targets.getSize(-1);
    Tensor lengths = checkLengths(given, batch, width, "the target lengths"), starts;
    if (targets.getRank() == 2) {
      matchSizes(targets, {batch, width}, "the targets");
      starts = iota(batch) * width;
    } else {
      SymInt total = readInteger(sum(lengths, {0}));
      require(eq(total, width), "the target lengths add up to {}, not {}", total, width);
      starts = scan(Combiner::Sum, lengths, 0) - lengths;
    }
    lastState = unsqueeze(lengths * 2, 1);
    Tensor states = iota(2 * longest + 1), isLabel = equal(states & 1, 1) & (states < lastState);
    Tensor places = unsqueeze(starts, 1) + apply(MapKind::Div, {states, Operand(2)});
    Tensor withBlank = pad(flatten(targets).to(DType::I64), {0}, {1}, blank);
    labels = checkIndices(gather(withBlank, {where(isLabel, places, targets.getElementCount())}),
                          all.getSize(2), 2);
  }

  Tensors getPlaces() const {
    return {getIndexAlong(all.getSizes(), 0), getIndexAlong(all.getSizes(), 1), labels};
  }

  /// [frames, batch, classes], and [frames, batch, 1].
  Tensor all, isLive;
  /// [batch, states], and [batch, 1].
  Tensor labels, lastState, losses;
  /// [frames, batch, states].
  Tensor scores, forward;
};
} // namespace

template <typename Lengths>
static TensorPair lossAndPaths(const Tensor &self, const Tensor &targets,
                               const Lengths &inputLengths, const Lengths &targetLengths,
                               int64_t blank, bool /*ignoresInfinity*/) {
  Lattice lattice(self, targets, inputLengths, targetLengths, blank);
  return {lattice.getLosses().to(self.getDType()), lattice.getForward().to(self.getDType())};
}

/// It walks forward again, as the saved paths have been rounded, and errors in them add up.
template <typename Lengths>
static Tensor lossBackward(const Tensor &grad, const Tensor &self, const Tensor &targets,
                           const Lengths &inputLengths, const Lengths &targetLengths,
                           const Tensor & /*losses*/, const Tensor & /*paths*/, int64_t blank,
                           bool ignoresInfinity) {
  return Lattice(self, targets, inputLengths, targetLengths, blank)
      .getGradient(grad, ignoresInfinity)
      .to(self.getDType());
}

template <typename Lengths>
static Tensor reducedLoss(const Tensor &self, const Tensor &targets, const Lengths &inputLengths,
                          const Lengths &targetLengths, int64_t blank, int64_t reduction,
                          bool ignoresInfinity) {
  require(reduction >= 0 && reduction <= 2, "there is no reduction with code {}", reduction);
  bool isBatched = self.getRank() != 2;
  Tensor losses =
      Lattice(isBatched ? self : unsqueeze(self, 1), targets, inputLengths, targetLengths, blank)
          .getLosses();
  if (ignoresInfinity)
    losses = where(equal(losses, infinity), 0, losses);
  Tensor result = reduction == 1 ? mean(losses / maximum(toTensor(targetLengths), 1), {0})
                  : reduction == 2 || !isBatched ? sum(losses, {0})
                                                 : losses;
  return result.to(self.getDType());
}

template <>
void ops::registerFamily<"Alignment">(OpRegistry &ops) {
  ops.add("aten::ctc_loss.IntList(Tensor log_probs, Tensor targets, int[] input_lengths, int[] "
          "target_lengths, int blank=0, int reduction=1, bool zero_infinity=False) -> Tensor",
          reducedLoss<Shape>);
  ops.add("aten::ctc_loss.Tensor(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor "
          "target_lengths, int blank=0, int reduction=1, bool zero_infinity=False) -> Tensor",
          reducedLoss<Tensor>);
  ops.add("aten::_ctc_loss(Tensor log_probs, Tensor targets, int[] input_lengths, int[] "
          "target_lengths, int blank=0, bool zero_infinity=False) -> (Tensor, Tensor)",
          lossAndPaths<Shape>);
  ops.add("aten::_ctc_loss.Tensor(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor "
          "target_lengths, int blank=0, bool zero_infinity=False) -> (Tensor, Tensor)",
          lossAndPaths<Tensor>);
  ops.add("aten::_ctc_loss_backward(Tensor grad, Tensor log_probs, Tensor targets, int[] "
          "input_lengths, int[] target_lengths, Tensor neg_log_likelihood, Tensor log_alpha, int "
          "blank, bool zero_infinity=False) -> Tensor",
          lossBackward<Shape>);
  ops.add("aten::_ctc_loss_backward.Tensor(Tensor grad, Tensor log_probs, Tensor targets, Tensor "
          "input_lengths, Tensor target_lengths, Tensor neg_log_likelihood, Tensor log_alpha, int "
          "blank, bool zero_infinity=False) -> Tensor",
          lossBackward<Tensor>);
}
