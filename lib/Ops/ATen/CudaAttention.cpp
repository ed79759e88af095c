/// The three kernels of attention that PyTorch chooses among for CUDA tensors, with their
/// gradients.
///
/// Each gives the state of its generator, from which the gradient draws the same dropout again.
/// That state is our own generator's, so with dropout neither op can be paired with PyTorch's.
#include "Attention.h"

using namespace rushlight;
using namespace rushlight::ops;

using Factor = std::optional<Operand>;

/// The memory-efficient kernel pads each head's logsumexp to a multiple of this.
static constexpr int64_t logSumAlignment = 32;

static Tensor getZeroState() { return Tensor::fromInteger(0); }

namespace {
struct Forward {
  Forward(const Attention &attention, const OptionalTensor &bias, bool isCausal)
      : seed(attention.dropout == 0 ? getZeroState() : getGraph().getRandomState().copy()) {
    std::tie(output, logSum) = attention.attendWithLogSum(bias, isCausal);
  }

  Tensor seed, output, logSum;
};
} // namespace

static Attention::Derivatives runBackward(const Attention &attention, const Tensor &grad,
                                          const Tensor &output, const Tensor &logSum,
                                          const OptionalTensor &bias, bool isCausal,
                                          const OptionalTensor &seed) {
  if (attention.dropout == 0)
    return attention.differentiate(grad, output, logSum, bias, isCausal);
  require(seed && seed->getDType() == DType::I64 && seed->getElementCount() > 0,
          "the gradient of dropout needs the seed that the forward op gave");
  Tensor state = getGraph().getRandomState(), following = state.copy();
  state.write(select(flatten(*seed), 0, 0));
  Attention::Derivatives grads = attention.differentiate(grad, output, logSum, bias, isCausal);
  state.write(following);
  return grads;
}

static Tensor copyWithStridesOf(const Tensor &result, const Tensor &original) {
  return result.copy(getStridesOfCopy(original, MemoryFormat::Preserve));
}

static TensorTriple copyWithStridesOf(const Attention::Derivatives &grads, const Tensor &query,
                                      const Tensor &key, const Tensor &value) {
  return {copyWithStridesOf(grads.query, query), copyWithStridesOf(grads.key, key),
          copyWithStridesOf(grads.value, value)};
}

/// The memory-efficient kernel stores the heads of each position together.
static Tensor withHeadsInside(const Tensor &result) {
  return result.copy(transpose(transpose(result, 1, 2).copy(), 1, 2).getLayout().strides);
}

/// The flash kernel aligns a causal mask with the last key, and the others with the first.
static void requireSquareIfCausal(const Tensor &query, const Tensor &key, bool isCausal) {
  require(!isCausal || eq(query.getSize(-2), key.getSize(-2)),
          "a causal mask needs as many queries as keys");
}

static auto cudaFlashAttention(const Tensor &query, const Tensor &key, const Tensor &value,
                               double dropout, bool isCausal, bool returnsDebugMask,
                               const Factor &factor) {
  require(!returnsDebugMask, "the debug mask is not supported");
  requireSquareIfCausal(query, key, isCausal);
  Forward forward(Attention(query, key, value, dropout, factor, true), {}, isCausal);
  OptionalTensor none;
  return std::tuple(forward.output, forward.logSum, none, none, query.getSize(2), key.getSize(2),
                    broadcastTo(forward.seed, {2}), getZeroState(), full({0}, 0, query.getDType()));
}

static TensorTriple flashBackward(const Tensor &grad, const Tensor &query, const Tensor &key,
                                  const Tensor &value, const Tensor &output, const Tensor &logSum,
                                  const OptionalTensor & /*queryStarts*/,
                                  const OptionalTensor & /*keyStarts*/, SymInt /*queries*/,
                                  SymInt /*keys*/, double dropout, bool isCausal,
                                  const OptionalTensor &seed, const OptionalTensor & /*offset*/,
                                  const Factor &factor) {
  requireSquareIfCausal(query, key, isCausal);
  Attention attention(query, key, value, dropout, factor, true);
  return copyWithStridesOf(runBackward(attention, grad, output, logSum, {}, isCausal, seed), query,
                           key, value);
}

static auto efficientAttention(const Tensor &query, const Tensor &key, const Tensor &value,
                               const OptionalTensor &bias, bool computesLogSum, double dropout,
                               bool isCausal, const Factor &factor) {
  Forward forward(Attention(query, key, value, dropout, factor, true), bias, isCausal);
  SymInt rows = query.getSize(2);
  SymInt padded = floorDiv(rows + (logSumAlignment - 1), logSumAlignment) * logSumAlignment;
  Tensor logSum = computesLogSum ? pad(forward.logSum, {0, 0, 0}, {0, 0, padded - rows}, infinity)
                                 : full(withSize(forward.logSum.getSizes(), 2, 0), 0, DType::F32);
  return std::tuple(withHeadsInside(forward.output), logSum, forward.seed, getZeroState());
}

/// Adds up the gradient along the axes that `bias` was broadcast over.
static Tensor getBiasGradient(const Tensor &scoreGrad, const Tensor &bias) {
  int64_t missing = scoreGrad.getRank() - bias.getRank();
  Axes axes;
  for (int64_t axis = 0; axis < scoreGrad.getRank(); ++axis)
    if (axis < missing || (bias.getSize(axis - missing) == 1 && scoreGrad.getSize(axis) != 1))
      axes.push_back(axis);
  Tensor total = axes.empty() ? scoreGrad : sum(scoreGrad, axes);
  return reshape(total, bias.getSizes()).to(bias.getDType());
}

static auto efficientBackward(const Tensor &grad, const Tensor &query, const Tensor &key,
                              const Tensor &value, const OptionalTensor &bias, const Tensor &output,
                              const Tensor &logSum, const OptionalTensor &seed,
                              const OptionalTensor & /*offset*/, double dropout,
                              const std::vector<bool> &isWanted, bool isCausal,
                              const Factor &factor) {
  require(isWanted.size() == 4, "expected a mask of 4 gradients");
  requireRank(logSum, 3, "logsumexp");
  SymInt rows = query.getSize(-2);
  require(logSum.getSize(2) >= rows, "the forward op has not computed logsumexp");
  Attention::Derivatives grads =
      runBackward(Attention(query, key, value, dropout, factor, true), grad, output,
                  slice(logSum, 2, 0, rows), bias, isCausal, seed);
  OptionalTensor biasGrad;
  if (bias && isWanted[3])
    biasGrad = getBiasGradient(grads.scores, *bias);
  return std::tuple(withHeadsInside(grads.query), withHeadsInside(grads.key),
                    withHeadsInside(grads.value), biasGrad);
}

static auto cudnnAttention(const Tensor &query, const Tensor &key, const Tensor &value,
                           const OptionalTensor &bias, bool /*computesLogSum*/, double dropout,
                           bool isCausal, bool returnsDebugMask, const Factor &factor) {
  require(!returnsDebugMask, "the debug mask is not supported");
  Forward forward(Attention(query, key, value, dropout, factor, true), bias, isCausal);
  OptionalTensor none;
  return std::tuple(forward.output, unsqueeze(forward.logSum, 3), none, none, query.getSize(2),
                    key.getSize(2), forward.seed, getZeroState(), none);
}

static TensorTriple cudnnBackward(const Tensor &grad, const Tensor &query, const Tensor &key,
                                  const Tensor &value, const Tensor &output, const Tensor &logSum,
                                  const OptionalTensor &seed, const OptionalTensor & /*offset*/,
                                  const OptionalTensor &bias,
                                  const OptionalTensor & /*queryStarts*/,
                                  const OptionalTensor & /*keyStarts*/, SymInt /*queries*/,
                                  SymInt /*keys*/, double dropout, bool isCausal,
                                  const Factor &factor) {
  Tensor rows = logSum.getRank() == 4 ? squeeze(logSum, {3}) : logSum;
  return copyWithStridesOf(runBackward(Attention(query, key, value, dropout, factor, true), grad,
                                       output, rows, bias, isCausal, seed),
                           query, key, value);
}

template <>
void ops::registerFamily<"CudaAttention">(OpRegistry &ops) {
  // PyTorch's schemas of the gradients have no `Tensor?`, though it passes None for those.
  ops.add("aten::_scaled_dot_product_flash_attention(Tensor query, Tensor key, Tensor value, float "
          "dropout_p=0., bool is_causal=False, bool return_debug_mask=False, *, float? scale=None) "
          "-> (Tensor output, Tensor logsumexp, Tensor cum_seq_q, Tensor cum_seq_k, SymInt max_q, "
          "SymInt max_k, Tensor rng_state, Tensor unused, Tensor debug_attn_mask)",
          cudaFlashAttention);
  ops.add("aten::_scaled_dot_product_flash_attention_backward(Tensor grad_out, Tensor query, "
          "Tensor key, Tensor value, Tensor out, Tensor logsumexp, Tensor? cum_seq_q, Tensor? "
          "cum_seq_k, SymInt max_q, SymInt max_k, float dropout_p, bool is_causal, Tensor? "
          "philox_seed, Tensor? philox_offset, *, float? scale=None) -> (Tensor grad_query, Tensor "
          "grad_key, Tensor grad_value)",
          flashBackward);
  ops.add("aten::_scaled_dot_product_efficient_attention(Tensor query, Tensor key, Tensor value, "
          "Tensor? attn_bias, bool compute_log_sumexp, float dropout_p=0., bool is_causal=False, "
          "*, float? scale=None) -> (Tensor output, Tensor log_sumexp, Tensor philox_seed, Tensor "
          "philox_offset)",
          efficientAttention);
  ops.add("aten::_scaled_dot_product_efficient_attention_backward(Tensor grad_out_, Tensor query, "
          "Tensor key, Tensor value, Tensor? attn_bias, Tensor out, Tensor logsumexp, Tensor? "
          "philox_seed, Tensor? philox_offset, float dropout_p, bool[4] grad_input_mask, bool "
          "is_causal=False, *, float? scale=None) -> (Tensor, Tensor, Tensor, Tensor)",
          efficientBackward);
  ops.add("aten::_scaled_dot_product_cudnn_attention(Tensor query, Tensor key, Tensor value, "
          "Tensor? attn_bias, bool compute_log_sumexp, float dropout_p=0., bool is_causal=False, "
          "bool return_debug_mask=False, *, float? scale=None) -> (Tensor output, Tensor "
          "logsumexp, Tensor cum_seq_q, Tensor cum_seq_k, SymInt max_q, SymInt max_k, Tensor "
          "philox_seed, Tensor philox_offset, Tensor debug_attn_mask)",
          cudnnAttention);
  ops.add("aten::_scaled_dot_product_cudnn_attention_backward(Tensor grad_out, Tensor query, "
          "Tensor key, Tensor value, Tensor out, Tensor logsumexp, Tensor? philox_seed, Tensor? "
          "philox_offset, Tensor? attn_bias, Tensor? cum_seq_q, Tensor? cum_seq_k, SymInt max_q, "
          "SymInt max_k, float dropout_p, bool is_causal, *, float? scale=None) -> (Tensor, "
          "Tensor, Tensor)",
          cudnnBackward);
}
