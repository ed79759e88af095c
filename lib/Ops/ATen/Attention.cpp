/// Scaled dot-product attention, spelled out as matmul, mask, softmax and matmul.
#include "rushlight/Ops/Define.h"
#include "rushlight/Ops/Heads.h"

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

static Tensor getCausalMask(const Tensor &scores) {
  int64_t rank = scores.getRank();
  return getIndexAlong(scores.getSizes(), rank - 1) <= getIndexAlong(scores.getSizes(), rank - 2);
}

Operand ops::getDefaultScale(const Tensor &query) {
  SymInt depth = query.getSize(-1);
  if (std::optional<int64_t> constant = depth.getConstant())
    return 1 / std::sqrt(double(*constant));
  return rsqrt(Tensor::fromInteger(depth, DType::F64));
}

namespace {
/// The operands of attention, with a head of keys and values for each head of queries.
struct Attention {
  Attention(const Tensor &query, const Tensor &key, const Tensor &value, double dropout,
            const std::optional<Operand> &factor, bool hasGroups)
      : query(query), key(key), value(value), factor(factor ? *factor : getDefaultScale(query)),
        dropout(dropout) {
    requireFloat(query);
    for (const Tensor &operand : {query, key, value}) {
      requireSameDType(query, operand);
      require(operand.getRank() >= 2 + hasGroups, "{} has too few dimensions for attention",
              operand);
    }
    if (hasGroups) {
      this->key = repeatHeads(key, query.getSize(-3));
      this->value = repeatHeads(value, query.getSize(-3));
    }
  }

  Tensor getScores(const OptionalTensor &mask, bool isCausal) const {
    Tensor scores = scale(multiplyMatrices(query, transpose(key, -2, -1)), factor);
    if (mask)
      scores = applyMask(scores, *mask);
    return isCausal ? where(getCausalMask(scores), scores, -infinity) : scores;
  }

  /// The output, and the softmax that weighed the values.
  std::pair<Tensor, Softmax> attend(const OptionalTensor &mask, bool isCausal) const {
    Tensor scores = getScores(mask, isCausal);
    Softmax softmax(scores, scores.getAxes({-1}));
    Tensor weights = softmax.getSafeProbabilities();
    if (dropout != 0)
      weights = std::get<0>(dropElements(weights, dropout, weights.getSizes()));
    return {multiplyMatrices(weights, value).to(query.getDType()), softmax};
  }

  Tensor query, key, value;
  Operand factor;
  double dropout;
};
} // namespace

static Tensor attention(const Tensor &query, const Tensor &key, const Tensor &value,
                        const OptionalTensor &mask, double dropout, bool isCausal,
                        const std::optional<Operand> &factor, bool hasGroups) {
  return Attention(query, key, value, dropout, factor, hasGroups).attend(mask, isCausal).first;
}

static TensorPair flashAttention(const Tensor &query, const Tensor &key, const Tensor &value,
                                 double dropout, bool isCausal, const OptionalTensor &mask,
                                 const std::optional<Operand> &factor) {
  requireRank(query, 4, "the query");
  auto [output, softmax] =
      Attention(query, key, value, dropout, factor, true).attend(mask, isCausal);
  Tensor logSum = where(equal(softmax.max, -infinity), 0, softmax.max + log(softmax.total));
  return {output.copy(getStridesOfCopy(output.getSizes() == query.getSizes() ? query : output,
                                       MemoryFormat::Preserve)),
          squeeze(logSum, logSum.getAxes({-1}))};
}

/// Adds up the gradients of the heads that `repeatHeads` made of each head of `original`.
static Tensor sumHeads(const Tensor &grad, const Tensor &original) {
  SymInt heads = original.getSize(1), group = floorDiv(grad.getSize(1), heads);
  Tensor split = reshape(grad, {grad.getSize(0), heads, group, grad.getSize(2), grad.getSize(3)});
  return (group == 1 ? squeeze(split, {2}) : sum(split, {2})).to(original.getDType());
}

static TensorTriple flashAttentionBackward(const Tensor &given, const Tensor &query,
                                           const Tensor &key, const Tensor &value,
                                           const Tensor &output, const Tensor &logSum,
                                           double dropout, bool isCausal,
                                           const OptionalTensor &mask,
                                           const std::optional<Operand> &factor) {
  for (const Tensor &operand : {query, key, value})
    requireRank(operand, 4, "the query, key and value");
  require(dropout == 0, "the gradient of attention with dropout is not supported");
  Attention heads(query, key, value, dropout, factor, true);
  Tensor scores = heads.getScores(mask, isCausal);
  DType wide = scores.getDType();
  Shape rows = getSizeRange(scores, 0, 3), sizes = concat(rows, {value.getSize(3)});
  Tensor grad = matchSizes(given, sizes, "the gradient").to(query.getDType());
  Tensor probabilities = exp(scores - unsqueeze(matchSizes(logSum, rows, "logsumexp"), 3).to(wide));
  Tensor expected =
      sum(widen(grad) * matchSizes(output, sizes, "the output").to(wide), {3}, KeepDim);
  Tensor weightGrad = multiplyMatrices(grad, transpose(heads.value, 2, 3));
  Tensor scoreGrad = scale(probabilities * (weightGrad - expected), heads.factor);
  return {multiplyMatrices(scoreGrad, heads.key).to(query.getDType()),
          sumHeads(multiplyMatrices(transpose(scoreGrad, 2, 3), query), key),
          sumHeads(multiplyMatrices(transpose(probabilities, 2, 3), grad), value)};
}

/// The spelling for GPUs. Its further results serve only their backward kernel.
static auto deviceFlashAttention(const Tensor &query, const Tensor &key, const Tensor &value,
                                 double dropout, bool isCausal, bool returnsDebugMask,
                                 const std::optional<Operand> &factor) {
  require(!returnsDebugMask, "the debug mask is not supported");
  // That kernel aligns a causal mask with the last key, and this one with the first.
  require(!isCausal || eq(query.getSize(-2), key.getSize(-2)),
          "a causal mask needs as many queries as keys");
  auto [output, logSum] = flashAttention(query, key, value, dropout, isCausal, {}, factor);
  OptionalTensor unused;
  return std::tuple(output, logSum, unused, unused, query.getSize(-2), key.getSize(-2), unused,
                    unused, unused);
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

/// Another spelling for GPUs, of whose results only the first is of use elsewhere.
static auto efficientAttention(const Tensor &query, const Tensor &key, const Tensor &value,
                               const OptionalTensor &bias, bool /*computesLogSum*/, double dropout,
                               bool isCausal, const std::optional<Operand> &factor) {
  OptionalTensor unused;
  return std::tuple(attention(query, key, value, bias, dropout, isCausal, factor, false), unused,
                    unused, unused);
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
  ops.add("aten::_scaled_dot_product_flash_attention(Tensor query, Tensor key, Tensor value, float "
          "dropout_p=0., bool is_causal=False, bool return_debug_mask=False, *, float? scale=None) "
          "-> (Tensor output, Tensor logsumexp, Tensor cum_seq_q, Tensor cum_seq_k, SymInt max_q, "
          "SymInt max_k, Tensor rng_state, Tensor unused, Tensor debug_attn_mask)",
          deviceFlashAttention);
  ops.add("aten::_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, Tensor "
          "query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, bool "
          "is_causal, *, Tensor? attn_mask=None, float? scale=None) -> (Tensor grad_query, Tensor "
          "grad_key, Tensor grad_value)",
          flashAttentionBackward);
  ops.add("aten::_scaled_dot_product_attention_math(Tensor query, Tensor key, Tensor value, "
          "Tensor? attn_mask=None, float dropout_p=0., bool is_causal=False, Tensor? "
          "dropout_mask=None, *, float? scale=None, bool enable_gqa=False) -> (Tensor, Tensor)",
          mathAttention);
  ops.add("aten::_scaled_dot_product_efficient_attention(Tensor query, Tensor key, Tensor value, "
          "Tensor? attn_bias, bool compute_log_sumexp, float dropout_p=0., bool is_causal=False, "
          "*, float? scale=None) -> (Tensor output, Tensor log_sumexp, Tensor philox_seed, Tensor "
          "philox_offset)",
          efficientAttention);
}
