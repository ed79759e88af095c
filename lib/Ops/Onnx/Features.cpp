/// The numeric ops of classical machine learning, on rows of features.
#include "Layers.h"

#include "rushlight/Ops/Loops.h"

namespace rushlight::ops::onnx {

static Tensor extractFeatures(const Tensor &x, const Tensor &indices) {
  Tensor rows = x.getRank() == 1 ? unsqueeze(x, 0) : x;
  Tensor columns = checkIndices(flatten(indices), rows.getSize(-1), x.getRank() - 1);
  return moveAxis(gather(moveAxis(rows, -1, 0), {columns}), 0, -1);
}

static Tensor scaleFeatures(const Tensor &x, const std::vector<double> &offsets,
                            const std::vector<double> &factors) {
  auto spread = [&](const std::vector<double> &values) {
    return broadcastTo(makeFloats(values, DType::F32), x.getSizes());
  };
  return ((x - spread(offsets)) * spread(factors)).to(DType::F32);
}

/// A row whose norm is 0 stays as it is.
static Tensor normalizeFeatures(const Tensor &input, const std::string &kind) {
  size_t power = parseMode("norm", kind, {"MAX", "L1", "L2"});
  Tensor x = input.to(DType::F32);
  Axes axes{x.getAxis(-1)};
  Tensor norm = power == 0   ? amax(x, axes, KeepDim)
                : power == 1 ? sum(abs(x), axes, KeepDim)
                             : sqrt(sum(x * x, axes, KeepDim));
  return where(equal(norm, 0), x, x / norm);
}

namespace {
/// The inner nodes of all trees. A child is a node's index, or the complement of a leaf's.
struct Nodes {
  Tensor getChildren(const Tensor &x, const Tensor &nodes) const {
    enum Test : uint8_t { AtMost, Below, AtLeast, Above, Equal, Unequal, Member };
    auto read = [&](const Tensor &table) { return gather(table, {nodes}); };
    Tensor value = gather(x, {getIndexAlong(nodes.getSizes(), 0), read(features)});
    Tensor test = read(tests), split = read(splits), isEqual = equal(value, split);
    Tensor passes = isNaN(value) & read(passesMissing);
    for (const auto &[kind, holds] :
         {std::pair(AtMost, value <= split), std::pair(Below, value < split),
          std::pair(AtLeast, value >= split), std::pair(Above, value > split),
          std::pair(Equal, isEqual), std::pair(Unequal, ~isEqual)})
      passes = passes | (equal(test, int(kind)) & holds);
    if (members) {
      // The sets are in the order of their nodes, and each ends with a NaN.
      Tensor set = read(scan(Combiner::Sum, equal(tests, int(Member)).to(DType::I64), 0)) - 1;
      Tensor sets = scan(Combiner::Sum, isNaN(*members).to(DType::I64), 0);
      Tensor isFound = equal(unsqueeze(set, 2), sets) & equal(unsqueeze(value, 2), *members);
      passes = passes | (equal(test, int(Member)) & amax(isFound, {2}));
    }
    return where(passes, read(ifTrue), read(ifFalse));
  }

  Tensor features, tests, splits, passesMissing, ifTrue, ifFalse;
  OptionalTensor members;
};
} // namespace

/// All rows descend all trees together, one level in each trip.
static Tensor predictByTrees(const Tensor &x, int64_t aggregation, const Shape &leafTargets,
                             const Tensor &leafWeights, const OptionalTensor &members,
                             SymInt targets, const Shape &isFalseLeaf, const Shape &falseIndices,
                             const Shape &features, const OptionalTensor & /*hitRates*/,
                             const Shape &passesMissing, const Tensor &tests, const Tensor &splits,
                             const Shape &isTrueLeaf, const Shape &trueIndices, int64_t transform,
                             const Shape &roots) {
  enum Aggregation : uint8_t { Average, Sum, Min, Max };
  enum Transform : uint8_t { Plain, Exponential, Logistic };
  require(aggregation >= Average && aggregation <= Max, "there is no aggregation {}", aggregation);
  if (transform < Plain || transform > Logistic)
    fail(ErrorKind::Unsupported, "the 'post_transform' {} is not supported", transform);
  requireRank(x, 2, "the input");
  SymInt count = std::ssize(features), leaves = std::ssize(leafTargets), rows = x.getSize(0);
  auto perNode = [&](const Tensor &table) { return matchSizes(table, {count}, "each list"); };
  auto link = [&](const Shape &isLeaf, const Shape &indices) {
    Tensor index = perNode(makeIntegers(indices)), ends = perNode(makeIntegers(isLeaf)) > 0;
    return where(ends, ~checkIndices(where(ends, index, 0), leaves, 0),
                 checkIndices(where(ends, 0, index), count, 0));
  };
  Nodes nodes{checkIndices(makeIntegers(features), x.getSize(1), 1),
              perNode(tests),
              perNode(splits),
              perNode(passesMissing.empty() ? full({count}, 0, DType::I64)
                                            : makeIntegers(passesMissing)) > 0,
              link(isTrueLeaf, trueIndices),
              link(isFalseLeaf, falseIndices),
              members ? flatten(*members) : members};
  Tensor starts =
      broadcastTo(checkIndices(makeIntegers(roots), count, 0), {rows, std::ssize(roots)});
  Tensor ends = runWhile(
      count, {starts}, [](const Tensors &at) { return amax(at[0] >= 0, {0, 1}); },
      [&](SymInt, const Tensors &at) -> Tensors {
        return {where(at[0] < 0, at[0], nodes.getChildren(x, maximum(at[0], 0)))};
      })[0];
  Tensor leaf = maximum(~guard(ends, ends < 0, makeMessage("node {} leads to a cycle")), 0);

  Tensor weights = widenFloat(gather(matchSizes(leafWeights, {leaves}, "'leaf_weights'"), {leaf}));
  Tensors places{getIndexAlong(leaf.getSizes(), 0),
                 gather(checkIndices(makeIntegers(leafTargets), targets, 1), {leaf})};
  requireValidSizes({rows, targets});
  Tensor scores = full({rows, targets}, 0, weights.getDType());
  if (aggregation >= Min) // A target that no leaf names stays 0.
    scores = scatter(Combiner::Replace, scores, weights, places);
  scores = scatter(aggregation == Min   ? Combiner::Min
                   : aggregation == Max ? Combiner::Max
                                        : Combiner::Sum,
                   scores, aggregation == Average ? weights / std::ssize(roots) : weights, places);
  return (transform == Exponential ? Softmax(scores, {1}).getProbabilities()
          : transform == Logistic  ? sigmoid(scores)
                                   : scores)
      .to(x.getDType());
}

/// How often each of `grams` [count, length] occurs in each row, with `step` between its tokens.
static Tensor countOccurrences(const Tensor &rows, const Tensor &grams, int64_t step) {
  SymInt length = grams.getSize(1), starts = max(rows.getSize(1) - (length - 1) * step, 0);
  Tensor windows =
      gather(transpose(rows, 0, 1), {unsqueeze(iota(starts), 1) + iota(length) * step});
  Tensor matches = equal(unsqueeze(moveAxis(windows, 2, 0), 2), grams);
  return sum(reduce(Combiner::Min, matches, {3}).to(DType::F32), {1});
}

static Tensor countGrams(const Tensor &x, int64_t maxLength, int64_t maxSkip, int64_t minLength,
                         const std::string &mode, const Axes &poolStarts, const Axes &columns,
                         const Shape &pool, const std::vector<double> &weights) {
  constexpr int64_t maxPasses = 64;
  size_t weighting = parseMode("mode", mode, {"TF", "IDF", "TFIDF"});
  require(x.getRank() == 1 || x.getRank() == 2, "expected a row or several, got {}", x);
  require(maxSkip >= 0 && maxSkip < maxPasses, "'max_skip_count' must lie from 0 to {}, got {}",
          maxPasses - 1, maxSkip);
  require(!columns.empty() && !poolStarts.empty(), "expected at least one n-gram");
  Tensor rows = (x.getRank() == 1 ? unsqueeze(x, 0) : x).to(DType::I64),
         tokens = makeIntegers(pool);
  Tensors parts;
  for (int64_t length = 1; length <= std::ssize(poolStarts); ++length) {
    int64_t start = poolStarts[length - 1];
    int64_t end = length < std::ssize(poolStarts) ? poolStarts[length] : std::ssize(pool);
    require(0 <= start && start <= end && end <= std::ssize(pool) && (end - start) % length == 0,
            "'ngram_counts' does not fit the pool");
    Tensor grams = reshape(slice(tokens, 0, start, end - start), {(end - start) / length, length});
    Tensor counts = full({rows.getSize(0), grams.getSize(0)}, 0, DType::F32);
    int64_t steps = length < minLength || length > maxLength ? 0 : length == 1 ? 1 : maxSkip + 1;
    for (int64_t step = 1; step <= steps; ++step)
      counts = counts + countOccurrences(rows, grams, step);
    parts.push_back(counts);
  }
  Tensor counts = matchSizes(concatenate(parts, 1), {rows.getSize(0), std::ssize(columns)},
                             "the counts of the n-grams");
  if (weighting == 1)
    counts = minimum(counts, 1);
  if (weighting != 0 && !weights.empty())
    counts = counts * matchSizes(makeFloats(weights, DType::F32), {counts.getSize(1)}, "'weights'");
  Shape sizes{SymInt(std::ranges::max(columns)) + 1, rows.getSize(0)};
  requireValidSizes(sizes);
  Tensor result =
      scatter(Combiner::Sum, full(sizes, 0, DType::F32), transpose(counts, 0, 1),
              {checkIndices(makeIntegers({columns.begin(), columns.end()}), sizes[0], 1)});
  return x.getRank() == 1 ? flatten(result) : transpose(result, 0, 1);
}

template <>
void registerFamily<"Features">(Registry &ops) {
  ops.add(1, "ai.onnx.ml::ArrayFeatureExtractor(Tensor X, Tensor Y)", extractFeatures);
  ops.add(1, "ai.onnx.ml::Binarizer(Tensor X, *, float threshold=0.0)",
          [](const Tensor &x, double threshold) { return (x > threshold).to(x.getDType()); });
  ops.add(1, "ai.onnx.ml::Scaler(Tensor X, *, float[] offset, float[] scale)", scaleFeatures);
  ops.add(1, "ai.onnx.ml::Normalizer(Tensor X, *, str norm=\"MAX\")", normalizeFeatures);
  ops.add(5,
          "ai.onnx.ml::TreeEnsemble(Tensor X, *, int aggregate_function=1, int[] leaf_targetids, "
          "Tensor leaf_weights, Tensor? membership_values, int n_targets, int[] nodes_falseleafs, "
          "int[] nodes_falsenodeids, int[] nodes_featureids, Tensor? nodes_hitrates, int[] "
          "nodes_missing_value_tracks_true=[], Tensor nodes_modes, Tensor nodes_splits, int[] "
          "nodes_trueleafs, int[] nodes_truenodeids, int post_transform=0, int[] tree_roots)",
          predictByTrees);
  ops.add(9,
          "TfIdfVectorizer(Tensor X, *, int max_gram_length, int max_skip_count, int "
          "min_gram_length, str mode, int[] ngram_counts, int[] ngram_indexes, int[] pool_int64s, "
          "float[] weights=[])",
          countGrams);
}

} // namespace rushlight::ops::onnx
