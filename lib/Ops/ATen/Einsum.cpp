/// `einsum` and its kin, as one matrix product for each further operand, along the given path or
/// from left to right.
#include "rushlight/Ops/Define.h"

#include <cctype>

using namespace rushlight;
using namespace rushlight::ops;

/// A letter for each axis. Those of an ellipsis are numbered ..., -2, -1, so that they broadcast.
using Labels = std::vector<int64_t>;

static bool contains(const Labels &labels, int64_t label) {
  return std::ranges::find(labels, label) != labels.end();
}

static Labels joinLabels(Labels lhs, const Labels &rhs) {
  lhs.insert(lhs.end(), rhs.begin(), rhs.end());
  return lhs;
}

/// The labels that are, or are not, among `others`.
static Labels filter(Labels labels, const Labels &others, bool isAmong) {
  std::erase_if(labels, [&](int64_t label) { return contains(others, label) != isAmong; });
  return labels;
}

static Labels parseLabels(std::string_view text, int64_t ellipsisRank) {
  if (size_t dots = text.find("..."); dots != std::string_view::npos && ellipsisRank >= 0)
    return joinLabels(
        joinLabels(parseLabels(text.substr(0, dots), -1), getAxisRange(-ellipsisRank, 0)),
        parseLabels(text.substr(dots + 3), -1));
  require(std::ranges::all_of(text, [](unsigned char letter) { return std::isalpha(letter); }),
          "expected a letter for each dimension, got '{}'", text);
  return {text.begin(), text.end()};
}

namespace {
struct Term {
  int64_t getAxis(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }

  Shape getSizes(const Labels &wanted) const {
    Shape sizes;
    for (int64_t label : wanted)
      sizes.push_back(tensor.getSize(getAxis(label)));
    return sizes;
  }

  /// With its axes in `order`, which names each once.
  Tensor arrange(const Labels &order) const {
    Axes axes;
    for (int64_t label : order)
      axes.push_back(getAxis(label));
    return permute(tensor, axes);
  }

  /// Sums over the axes that `needed` does not name.
  Term keepOnly(const Labels &needed) const {
    Axes axes;
    for (int64_t label : filter(labels, needed, false))
      axes.push_back(getAxis(label));
    return {sum(tensor, axes), filter(labels, needed, true)};
  }

  Tensor tensor;
  Labels labels;
};
} // namespace

/// Takes a diagonal for each letter that is repeated.
static Term dropRepeats(const Term &term) {
  for (int64_t axis = 0; axis < term.tensor.getRank(); ++axis)
    if (int64_t first = term.getAxis(term.labels[axis]); first != axis) {
      require(eq(term.tensor.getSize(first), term.tensor.getSize(axis)),
              "dimensions of {} with one letter differ in size", term.tensor);
      Labels labels = term.labels;
      labels.erase(labels.begin() + axis);
      labels.erase(labels.begin() + first);
      labels.push_back(term.labels[axis]);
      return dropRepeats({diagonal(term.tensor, 0, first, axis), labels});
    }
  return term;
}

static Term parseTerm(std::string_view text, const Tensor &tensor) {
  int64_t letters = std::ranges::count_if(text, [](char letter) { return letter != '.'; });
  Labels labels = parseLabels(text, std::max<int64_t>(tensor.getRank() - letters, 0));
  require(labels.size() == tensor.getRank(), "the subscripts '{}' do not fit {}", text, tensor);
  return {tensor, labels};
}

static Term contract(const Term &left, const Term &right, const Labels &needed) {
  requireSameDType(left.tensor, right.tensor);
  Term lhs = left.keepOnly(joinLabels(needed, right.labels));
  Term rhs = right.keepOnly(joinLabels(needed, left.labels));
  Labels shared = filter(lhs.labels, rhs.labels, true);
  Labels batch = filter(shared, needed, true), inner = filter(shared, needed, false);
  Labels rows = filter(lhs.labels, shared, false), columns = filter(rhs.labels, shared, false);
  Shape batchSizes = broadcastSizes(lhs.getSizes(batch), rhs.getSizes(batch));
  Shape innerSizes = broadcastSizes(lhs.getSizes(inner), rhs.getSizes(inner));
  auto toMatrices = [&](const Term &term, const Labels &own) {
    Shape sizes = term.getSizes(own);
    Tensor arranged = term.arrange(joinLabels(joinLabels(batch, own), inner));
    return reshape(broadcastTo(arranged, concat(concat(batchSizes, sizes), innerSizes)),
                   concat(batchSizes, {product(sizes), product(innerSizes)}));
  };
  Tensor a = toMatrices(lhs, rows), b = transpose(toMatrices(rhs, columns), -2, -1);
  Tensor result = inner.empty() ? a * b : multiplyMatrices(a, b).to(a.getDType());
  return {reshape(result, concat(concat(batchSizes, lhs.getSizes(rows)), rhs.getSizes(columns))),
          joinLabels(joinLabels(batch, rows), columns)};
}

/// Without an arrow, the result has the ellipsis and then the letters that occur once, in order.
static Labels getResultLabels(std::optional<std::string_view> text, Labels all) {
  std::ranges::sort(all);
  int64_t ellipsisRank = all.empty() ? 0 : std::max<int64_t>(-all[0], 0);
  if (!text) {
    Labels labels = getAxisRange(-ellipsisRank, 0);
    for (int64_t label : all)
      if (label >= 0 && std::ranges::count(all, label) == 1)
        labels.push_back(label);
    return labels;
  }
  Labels labels = parseLabels(*text, ellipsisRank);
  for (int64_t label : labels)
    require(contains(all, label) && std::ranges::count(labels, label) == 1,
            "each letter of the result '{}' must occur once there, and in an operand", *text);
  return labels;
}

/// Each pair of a path names two of the terms that are left. Their product goes to the end.
static Term contractAll(std::vector<Term> terms, const Labels &wanted,
                        const std::optional<Axes> &path) {
  require(!path || terms.size() == 1 || path->size() == 2 * (terms.size() - 1),
          "expected a pair in the path for each product");
  for (size_t step = 0; terms.size() > 1; step += 2) {
    int64_t first = path ? std::min((*path)[step], (*path)[step + 1]) : 0;
    int64_t second = path ? std::max((*path)[step], (*path)[step + 1]) : 1;
    require(0 <= first && first < second && second < int64_t(terms.size()),
            "the path names the terms {} and {} of {}", first, second, int64_t(terms.size()));
    Term left = terms[first], right = terms[second];
    terms.erase(terms.begin() + second);
    terms.erase(terms.begin() + first);
    Labels needed = wanted;
    for (const Term &later : terms)
      needed = joinLabels(needed, later.labels);
    terms.insert(path ? terms.end() : terms.begin(), contract(left, right, needed));
  }
  return terms[0];
}

static Tensor einsum(std::string equation, const std::vector<Tensor> &tensors,
                     const std::optional<Axes> &path) {
  std::erase(equation, ' ');
  std::string_view text = equation;
  size_t arrow = text.find("->");
  std::string_view rest = text.substr(0, arrow);
  require(std::ranges::count(rest, ',') + 1 == tensors.size(),
          "the equation '{}' is not for {} operands", equation, int64_t(tensors.size()));
  std::vector<Term> terms;
  Labels all;
  for (const Tensor &tensor : tensors) {
    std::string_view own = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(own.size() + 1, rest.size()));
    Term term = parseTerm(own, tensor);
    all = joinLabels(all, term.labels);
    terms.push_back(dropRepeats(term));
  }
  Labels wanted = getResultLabels(
      arrow == std::string_view::npos ? std::nullopt : std::optional(text.substr(arrow + 2)), all);
  return contractAll(terms, wanted, path).keepOnly(wanted).arrange(wanted);
}

/// The product of three tensors, each with new axes at its `missing` dims, summed over `summed`.
static Tensor trilinear(const Tensor &first, const Tensor &second, const Tensor &third,
                        const Axes &firstMissing, const Axes &secondMissing,
                        const Axes &thirdMissing, const Axes &summed, int64_t unrolled) {
  int64_t rank = first.getRank() + firstMissing.size();
  require(unrolled >= 0 && unrolled < rank, "the unrolled dimension {} is out of range", unrolled);
  auto getOthers = [&](const Axes &dims) {
    return filter(getAxisRange(rank), full(Shape(rank, 1), 0, DType::Bool).getAxes(dims), false);
  };
  auto makeTerm = [&](const Tensor &tensor, const Axes &missing) {
    requireRank(tensor, rank - missing.size(), "an operand");
    return Term{tensor, getOthers(missing)};
  };
  Labels kept = getOthers(summed);
  Term last = makeTerm(third, thirdMissing);
  Term result = contract(contract(makeTerm(first, firstMissing), makeTerm(second, secondMissing),
                                  joinLabels(kept, last.labels)),
                         last, kept);
  // PyTorch gives an axis that no operand has a size of 0, but sums over it only if it unrolls it.
  Tensor total = result.arrange(filter(kept, result.labels, true));
  for (size_t axis = 0; axis < kept.size(); ++axis)
    if (!contains(result.labels, kept[axis]))
      total = slice(unsqueeze(total, axis), axis, 0, 0);
  bool hasTerms = contains(
      joinLabels(joinLabels(getOthers(firstMissing), getOthers(secondMissing)), last.labels),
      unrolled);
  return hasTerms ? total : full(total.getSizes(), 0, total.getDType());
}

static Tensor bilinear(const Tensor &first, const Tensor &second, const Tensor &weight,
                       const OptionalTensor &bias) {
  requireRank(weight, 3, "the weight");
  requireSameDType(first, second);
  requireSameDType(first, weight);
  Shape batch = getSizeRange(first, 0, first.getAxis(-1));
  auto toRows = [&](const Tensor &input, SymInt width) {
    return widen(
        reshape(matchSizes(input, concat(batch, {width}), "an input"), {product(batch), width}));
  };
  Tensor result = einsum(
      "ni,oij,nj->no",
      {toRows(first, weight.getSize(1)), widen(weight), toRows(second, weight.getSize(2))}, {});
  if (bias)
    result = result + widen(matchSizes(*bias, {weight.getSize(0)}, "the bias"));
  return reshape(result, concat(batch, {weight.getSize(0)})).to(first.getDType());
}

template <>
void ops::registerFamily<"Einsum">(OpRegistry &ops) {
  ops.add("aten::einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor", einsum);
  ops.add("aten::_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] "
          "expand3, int[] sumdim, int unroll_dim=1) -> Tensor",
          trilinear);
  ops.add(
      "aten::bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor",
      bilinear);
}
