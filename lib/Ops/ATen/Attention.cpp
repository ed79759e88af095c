/// Scaled dot-product attention, spelled out as matmul, mask, softmax and matmul.
#include "Attention.h"

#include "rushlight/Ops/Heads.h"
#include "rushlight/Ops/Loops.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::ops;

Tensor ops::repeatHeads(const Tensor &tensor, SymInt heads) {
  SymInt own = tensor.getSize(-3), group = floorDiv(heads, own);
  if (own == heads)
    return tensor;
  require(eq(own * group, heads), "{} query heads cannot share {} key and value heads", heads, own);
  int64_t axis = tensor.getAxis(-3);
  Tensor split = unsqueeze(tensor, axis + 1);
  return reshape(broadcastTo(split, withSize(split.getSizes(), axis + 1, group)),
                 withSize(tensor.getSizes(), axis, heads));
}

static Tensor applyMask(const Tensor &scores, const Tensor &mask) {
  // PyTorch adds a bool mask too, so it does not hide a score that is NaN or infinite.
  if (mask.getDType() == DType::Bool)
    return scores + where(broadcastTo(mask, scores.getSizes()),
                          Tensor::fromFloat(0, scores.getDType()), -infinity);
  requireFloat(mask);
  return scores + broadcastTo(mask.to(scores.getDType()), scores.getSizes());
}

static Tensor getCausalMask(const Tensor &scores, SymInt firstQuery) {
  int64_t rank = scores.getRank();
  Tensor queries = getIndexAlong(scores.getSizes(), rank - 2);
  return getIndexAlong(scores.getSizes(), rank - 1) <=
         (firstQuery == 0 ? queries : queries + firstQuery);
}

Operand ops::getDefaultScale(const Tensor &query) {
  SymInt depth = query.getSize(-1);
  if (std::optional<int64_t> constant = depth.getConstant())
    return 1 / std::sqrt(double(*constant));
  return rsqrt(Tensor::fromInteger(depth, DType::F64));
}

Attention::Attention(const Tensor &query, const Tensor &key, const Tensor &value, double dropout,
                     const std::optional<Operand> &factor, bool hasGroups)
    : query(query), key(key), value(value), factor(factor ? *factor : getDefaultScale(query)),
      dropout(dropout), keyHeads(hasGroups && key.getRank() > 2 ? key.getSize(-3) : 1),
      valueHeads(hasGroups && value.getRank() > 2 ? value.getSize(-3) : 1) {
  requireFloat(query);
  for (const Tensor &operand : {query, key, value}) {
    requireSameDType(query, operand);
    require(operand.getRank() >= 2 + hasGroups, "{} has too few dimensions for attention", operand);
  }
  if (hasGroups) {
    this->key = repeatHeads(key, query.getSize(-3));
    this->value = repeatHeads(value, query.getSize(-3));
  }
}

Tensor Attention::getScores(const OptionalTensor &mask, bool isCausal, SymInt firstQuery) const {
  Tensor scores = scale(multiplyMatrices(query, transpose(key, -2, -1)), factor);
  if (mask)
    scores = applyMask(scores, *mask);
  return isCausal ? where(getCausalMask(scores, firstQuery), scores, -infinity) : scores;
}

std::pair<Tensor, Softmax> Attention::attend(const OptionalTensor &mask, bool isCausal) const {
  Tensor scores = getScores(mask, isCausal);
  Softmax softmax(scores, scores.getAxes({-1}));
  Tensor weights = softmax.getSafeProbabilities();
  if (dropout != 0)
    weights = std::get<0>(dropElements(weights, dropout, weights.getSizes()));
  return {multiplyMatrices(weights, value).to(query.getDType()), softmax};
}

TensorPair Attention::attendWithLogSum(const OptionalTensor &mask, bool isCausal) const {
  requireRank(query, 4, "the query");
  auto [output, softmax] = attend(mask, isCausal);
  Tensor logSum = where(equal(softmax.max, -infinity), 0, softmax.max + log(softmax.total));
  return {output.copy(getStridesOfCopy(output.getSizes() == query.getSizes() ? query : output,
                                       MemoryFormat::Preserve)),
          squeeze(logSum, logSum.getAxes({-1}))};
}

/// Adds up the gradients of the heads that `repeatHeads` made of each of so many.
static Tensor sumHeads(const Tensor &grad, SymInt heads) {
  SymInt group = floorDiv(grad.getSize(1), heads);
  Tensor split = reshape(grad, {grad.getSize(0), heads, group, grad.getSize(2), grad.getSize(3)});
  return group == 1 ? squeeze(split, {2}) : sum(split, {2});
}

/// The gradients of some queries, and their share of those of the keys and the values.
using BlockGradients = std::function<Attention::Derivatives(SymInt first, SymInt count)>;

/// Takes many queries a block at a time, so that the scores in memory do not grow with the square.
static Attention::Derivatives differentiateInBlocks(SymInt queries,
                                                    const BlockGradients &differentiate) {
  constexpr int64_t blockSize = 1024;
  Attention::Derivatives whole = differentiate(0, queries);
  if ((queries <= blockSize).isTrue())
    return whole;
  // The first block comes before the loop, so a length that turns out to be short pays for no trip.
  // The loop carries the heads within the tokens, as models go on to read them.
  auto turn = [](const Tensor &tensor) { return transpose(tensor, 1, 2); };
  auto withRows = [&](const Tensor &all, SymInt first, const Tensor &rows) {
    Tensor result = all.copy(), place = slice(turn(result), 2, first, rows.getSize(2));
    place.write(matchSizes(rows, place.getSizes(), "the gradient"));
    return result;
  };
  Attention::Derivatives start = differentiate(0, min(queries, blockSize));
  Tensor zeros = full(turn(whole.query).getSizes(), 0, whole.query.getDType());
  Tensors sums = runLoop(ceilDiv(queries, blockSize) - 1,
                         {withRows(zeros, 0, start.query), turn(start.key), turn(start.value)},
                         [&](SymInt trip, const Tensors &carried) -> Tensors {
                           SymInt first = (trip + 1) * blockSize;
                           Attention::Derivatives own =
                               differentiate(first, max(min(queries - first, blockSize), 0));
                           return {withRows(carried[0], first, own.query),
                                   carried[1] + turn(own.key), carried[2] + turn(own.value)};
                         });
  return {turn(sums[0]), turn(sums[1]), turn(sums[2]), whole.scores};
}

Attention::Derivatives Attention::differentiate(const Tensor &given, const Tensor &output,
                                                const Tensor &logSum, const OptionalTensor &mask,
                                                bool isCausal) const {
  for (const Tensor &operand : {query, key, value})
    requireRank(operand, 4, "the query, key and value");
  Tensor scores = getScores(mask, isCausal);
  DType dtype = query.getDType(), wide = scores.getDType();
  Shape rows = getSizeRange(scores, 0, 3), sizes = concat(rows, {value.getSize(3)});
  Tensor grad = matchSizes(given, sizes, "the gradient").to(dtype);
  Tensor shifts = unsqueeze(matchSizes(logSum, rows, "logsumexp"), 3).to(wide);
  Tensor expected =
      sum(widen(grad) * matchSizes(output, sizes, "the output").to(wide), {3}, KeepDim);
  auto differentiateBlock = [&](SymInt first, SymInt count) -> Derivatives {
    auto take = [&](const Tensor &whole) { return slice(whole, 2, first, count); };
    Attention block = *this;
    block.query = take(query);
    OptionalTensor ownMask =
        mask ? OptionalTensor(take(broadcastTo(*mask, scores.getSizes()))) : std::nullopt;
    Tensor probabilities = exp(block.getScores(ownMask, isCausal, first) - take(shifts));
    Tensor weights = probabilities,
           weightGrad = multiplyMatrices(take(grad), transpose(value, 2, 3));
    if (dropout != 0) {
      Tensor gains =
          std::get<0>(dropElements(Tensor::fromFloat(1, wide), dropout, scores.getSizes()));
      weights = weights * gains;
      weightGrad = weightGrad * gains;
    }
    Tensor scoreGrad = probabilities * (weightGrad - take(expected)),
           scaled = scale(scoreGrad, factor);
    return {multiplyMatrices(scaled, key), multiplyMatrices(transpose(scaled, 2, 3), block.query),
            multiplyMatrices(transpose(weights, 2, 3), take(grad)), scoreGrad};
  };
  // A loop cannot draw random numbers.
  Derivatives sums = dropout != 0 ? differentiateBlock(0, rows[2])
                                  : differentiateInBlocks(rows[2], differentiateBlock);
  return {sums.query.to(dtype), sumHeads(sums.key, keyHeads).to(dtype),
          sumHeads(sums.value, valueHeads).to(dtype), sums.scores};
}

static Tensor attention(const Tensor &query, const Tensor &key, const Tensor &value,
                        const OptionalTensor &mask, double dropout, bool isCausal,
                        const std::optional<Operand> &factor, bool hasGroups) {
  return Attention(query, key, value, dropout, factor, hasGroups).attend(mask, isCausal).first;
}

static TensorPair flashAttention(const Tensor &query, const Tensor &key, const Tensor &value,
                                 double dropout, bool isCausal, const OptionalTensor &mask,
                                 const std::optional<Operand> &factor) {
  return Attention(query, key, value, dropout, factor, true).attendWithLogSum(mask, isCausal);
}

static TensorTriple flashAttentionBackward(const Tensor &given, const Tensor &query,
                                           const Tensor &key, const Tensor &value,
                                           const Tensor &output, const Tensor &logSum,
                                           double dropout, bool isCausal,
                                           const OptionalTensor &mask,
                                           const std::optional<Operand> &factor) {
  require(dropout == 0, "the gradient of attention with dropout is not supported");
  Attention::Derivatives grads = Attention(query, key, value, dropout, factor, true)
                                     .differentiate(given, output, logSum, mask, isCausal);
  return {grads.query, grads.key, grads.value};
}

/// Also gives the weight of each value.
static TensorPair mathAttention(const Tensor &query, const Tensor &key, const Tensor &value,
                                const OptionalTensor &mask, double dropout, bool isCausal,
                                const OptionalTensor &dropoutMask,
                                const std::optional<Operand> &factor, bool hasGroups) {
  require(dropout == 0 && !dropoutMask, "this spelling of attention does not support dropout");
  // This spelling adds even a mask of bools.
  OptionalTensor bias =
      mask ? OptionalTensor(mask->to(getComputeType(query.getDType()))) : std::nullopt;
  auto [output, softmax] =
      Attention(query, key, value, dropout, factor, hasGroups).attend(bias, isCausal);
  return {output, softmax.getSafeProbabilities().to(query.getDType())};
}

template <>
void ops::registerFamily<"Attention">(OpRegistry &ops) {
  ops.add("aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? "
          "attn_mask=None, float dropout_p=0., bool is_causal=False, *, float? scale=None, bool "
          "enable_gqa=False) -> Tensor",
          attention);
  ops.add("aten::_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor "
          "value, float dropout_p=0., bool is_causal=False, *, Tensor? attn_mask=None, float? "
          "scale=None) -> (Tensor output, Tensor logsumexp)",
          flashAttention);
  ops.add("aten::_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, Tensor "
          "query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, bool "
          "is_causal, *, Tensor? attn_mask=None, float? scale=None) -> (Tensor grad_query, Tensor "
          "grad_key, Tensor grad_value)",
          flashAttentionBackward);
  ops.add("aten::_scaled_dot_product_attention_math(Tensor query, Tensor key, Tensor value, "
          "Tensor? attn_mask=None, float dropout_p=0., bool is_causal=False, Tensor? "
          "dropout_mask=None, *, float? scale=None, bool enable_gqa=False) -> (Tensor, Tensor)",
          mathAttention);
}
