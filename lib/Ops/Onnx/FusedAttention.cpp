/// ONNX Runtime's attention ops, which its optimizer and onnxruntime-genai write.
#include "../ATen/QuantizedTensor.h"
#include "Heads.h"
#include "Quantized.h"

namespace rushlight::ops::onnx {

using Outputs = std::tuple<Tensor, Tensor, Tensor, Tensor>;

/// A scale of 0 stands for the default.
static std::optional<double> getScale(double scale) {
  return scale == 0 ? std::nullopt : std::optional(scale);
}

/// Which keys are not padding. A mask of rank 1 has the end of each row, and perhaps then the
/// starts.
static Tensor findUnpadded(const Attending &attending, const Tensor &mask) {
  require(isInteger(mask.getDType()) && mask.getRank() >= 1 && mask.getRank() <= 3,
          "expected a mask of integers with rank 1 to 3, got {}", mask);
  if (mask.getRank() > 1)
    return unsqueeze(mask.getRank() == 2 ? unsqueeze(mask, 1) : mask, 1) > 0;
  SymInt batch = attending.scores.getSize(0), length = mask.getSize(0);
  require(eq(length, batch) || eq(length, 2 * batch),
          "a mask of rank 1 needs one or two numbers for each of {} rows, got {}", batch, mask);
  auto take = [&](SymInt first) { return reshape(slice(mask, 0, first, batch), {batch, 1, 1, 1}); };
  Tensor keys = attending.getKeyIndices(), isBeforeEnd = keys < take(0);
  if (length == batch)
    return isBeforeEnd;
  return isBeforeEnd & (keys >= where(Operand(length > batch), take(length - batch), 0));
}

namespace {
/// What Attention, QAttention and MultiHeadAttention do to their scores.
struct Masking {
  /// The output with its heads joined, the present keys and values, and the scores.
  Outputs attend(const Tensor &queries, const Tensor &keys, const Tensor &values,
                 const OptionalTensor &pastKey, const OptionalTensor &pastValue) const {
    Tensor allKeys = appendToPast(pastKey, keys), allValues = appendToPast(pastValue, values);
    Attending attending(queries, allKeys, getScale(scale));
    if (bias)
      attending.addBias(*bias);
    if (mask)
      attending.addBias(where(findUnpadded(attending, *mask), 0.0, filter));
    if (isCausal) {
      // A lone query sees all the keys, even those that are not given as a past state.
      SymInt first = pastKey ? pastKey->getSize(2) : 0;
      attending.keepOnly(attending.getKeyIndices() <=
                         attending.getQueryIndices() +
                             where(eq(queries.getSize(2), 1), allKeys.getSize(2), first));
    }
    return {joinHeads(attending.weigh(attending.getWeights(), allValues)), allKeys, allValues,
            attending.scores.to(queries.getDType())};
  }

  /// Self-attention on the joined projections. Keys and values share a tensor in the states.
  TensorPair attendToSelf(const Tensor &projected, const Shape &widths, SymInt heads,
                          const OptionalTensor &past) const {
    requireRank(projected, 3, "the input");
    require(widths.size() == 3, "qkv_hidden_sizes needs three sizes, got {}", widths);
    requireValidSizes(widths);
    require(eq(widths[0] + widths[1] + widths[2], projected.getSize(2)),
            "the weights' {} columns are not those of Q, K and V, {}", projected.getSize(2),
            widths);
    auto take = [&](SymInt first, SymInt width) {
      return splitHeads(slice(projected, 2, first, width), heads);
    };
    auto takePast = [&](int64_t index) {
      return past ? OptionalTensor(select(*past, 0, index)) : std::nullopt;
    };
    auto [output, keys, values, scores] =
        attend(take(0, widths[0]), take(widths[0], widths[1]),
               take(widths[0] + widths[1], widths[2]), takePast(0), takePast(1));
    if (getOutputCount() < 2)
      return {output, output};
    return {output, concatenate({unsqueeze(keys, 0), unsqueeze(values, 0)}, 0)};
  }

  OptionalTensor mask, bias;
  double filter;
  double scale;
  bool isCausal;
};
} // namespace

static void rejectRotaryAndSharing(bool rotates, bool sharesBuffer) {
  require(!rotates, "do_rotary is not supported");
  require(!sharesBuffer, "a buffer that the past and the present state share is not supported");
}

static TensorPair projectAndAttend(const Tensor &input, const Tensor &weights,
                                   const OptionalTensor &bias, const OptionalTensor &mask,
                                   const OptionalTensor &past, const OptionalTensor &scoreBias,
                                   const OptionalTensor &pastLength, bool rotates, double filter,
                                   int64_t heads, bool sharesBuffer,
                                   const std::optional<Shape> &widths, int64_t /*turnedSize*/,
                                   double scale, bool isCausal) {
  rejectRotaryAndSharing(rotates, sharesBuffer || pastLength);
  requireRank(weights, 2, "the weights");
  Tensor projected = aten("linear", input, transpose(weights, 0, 1), bias);
  return Masking{mask, scoreBias, filter, scale, isCausal}.attendToSelf(
      projected, widths.value_or(Shape(3, floorDiv(weights.getSize(1), 3))), heads, past);
}

static TensorPair quantizedAttention(const Tensor &input, const Tensor &weights, const Tensor &bias,
                                     const Tensor &inputScale, const Tensor &weightScale,
                                     const OptionalTensor &mask, const OptionalTensor &inputZero,
                                     const OptionalTensor &weightZero, const OptionalTensor &past,
                                     bool rotates, double filter, int64_t heads, bool sharesBuffer,
                                     double scale, bool isCausal) {
  rejectRotaryAndSharing(rotates, sharesBuffer);
  requireRank(weights, 2, "the weights");
  Tensor projected = multiplyQuantized(Quantized::perTensor(input, inputScale, inputZero),
                                       {weights, weightScale, weightZero}) +
                     widenFloat(matchSizes(bias, {weights.getSize(1)}, "the bias"));
  return Masking{mask, std::nullopt, filter, scale, isCausal}.attendToSelf(
      projected.to(bias.getDType()), Shape(3, floorDiv(weights.getSize(1), 3)), heads, past);
}

static Outputs multiHeadAttention(const Tensor &query, const OptionalTensor &key,
                                  const OptionalTensor &value, const OptionalTensor &bias,
                                  const OptionalTensor &mask, const OptionalTensor &scoreBias,
                                  const OptionalTensor &pastKey, const OptionalTensor &pastValue,
                                  const OptionalTensor &pastLength, const OptionalTensor &beams,
                                  double filter, int64_t heads, double scale, bool isCausal) {
  rejectRotaryAndSharing(/*rotates=*/false, pastLength || beams);
  require(pastKey.has_value() == pastValue.has_value(), "past_key and past_value go together");
  // A packed tensor is [batch, positions, heads, parts, size].
  auto unpack = [&](const Tensor &packed, int64_t part, int64_t parts) {
    requireRank(packed, 5, "a packed input");
    Shape sizes = withSize(withSize(packed.getSizes(), 2, heads), 3, parts);
    return joinHeads(transpose(select(matchSizes(packed, sizes, "a packed input"), 3, part), 1, 2));
  };
  std::vector<Tensor> parts =
      !key    ? std::vector{unpack(query, 0, 3), unpack(query, 1, 3), unpack(query, 2, 3)}
      : value ? std::vector{query, *key, *value}
              : std::vector{query, unpack(*key, 0, 2), unpack(*key, 1, 2)};
  requireRank(parts[0], 3, "the query");
  SymInt first = 0;
  for (Tensor &part : parts) {
    // Keys and values that come in heads are an earlier step's, and have their bias already.
    if (part.getRank() == 4)
      continue;
    requireRank(part, 3, "each of the key and the value");
    SymInt width = part.getSize(2);
    if (bias) {
      require(first + width <= flatten(*bias).getSize(0), "the bias {} is too short", *bias);
      part = part + slice(flatten(*bias), 0, first, width);
    }
    first = first + width;
    part = splitHeads(part, heads);
  }
  return Masking{mask, scoreBias, filter, scale, isCausal}.attend(parts[0], parts[1], parts[2],
                                                                  pastKey, pastValue);
}

namespace {
/// The caches of GroupQueryAttention. Each row of the batch fills its own from the start, so a
/// step's tokens go to different places. A cache may have room to spare.
class CacheRows {
public:
  CacheRows(const Tensor &queries, const Tensor &lastPositions, SymInt pastLength, SymInt total)
      : batch(queries.getSize(0)), total(total) {
    SymInt count = queries.getSize(2);
    require(count <= total, "total_sequence_length is {}, but there are {} queries", total, count);
    require(isInteger(lastPositions.getDType()), "expected integers, got {}", lastPositions);
    Tensor last = matchSizes(flatten(lastPositions), {batch}, "seqlens_k").to(DType::I64);
    // Only a prompt, which has no past, may be padded on the right.
    SymInt least = where(eq(count, total), 0, count - 1), end = min(total, pastLength + count);
    last = guard(last, (last >= least) & (last < end),
                 makeMessage("seqlens_k must be from {} to {}, got {}", least, end - 1));
    lengths = reshape(last + 1, {batch, 1});
    starts = maximum(lengths - count, 0);
    positions = starts + iota(count);
  }

  /// The present cache, with zeros after each row's tokens.
  Tensor store(const OptionalTensor &past, const Tensor &given) const {
    SymInt heads = given.getSize(1), room = past ? max(past->getSize(2), total) : total;
    Shape sizes = withSize(withSize(given.getSizes(), 0, batch), 2, positions.getSize(1));
    Tensor current = matchSizes(given, sizes, "the new keys and values");
    Tensor cache = full(withSize(sizes, 2, room), 0, current.getDType());
    if (past) {
      requireRank(*past, 4, "the past state");
      requireSameDType(*past, current);
      SymInt length = past->getSize(2);
      Tensor old = matchSizes(*past, withSize(sizes, 2, length), "the past state");
      cache = pad(where(getIndexAlong(old.getSizes(), 2) < toScores(starts), old, 0), Shape(4, 0),
                  {0, 0, room - length, 0}, 0);
    }
    return scatter(Combiner::Replace, cache, current,
                   {reshape(iota(batch), {batch, 1, 1}), reshape(iota(heads), {heads, 1}),
                    unsqueeze(positions, 1)});
  }

  /// From [batch, queries or 1] to a shape that broadcasts to the scores.
  Tensor toScores(const Tensor &rows) const {
    return reshape(rows, {batch, 1, rows.getSize(1), 1});
  }

  SymInt batch, total;
  /// [batch, 1]: how many tokens each row has after the step, and before it.
  Tensor lengths, starts;
  /// [batch, queries].
  Tensor positions;
};
} // namespace

static Outputs groupQueryAttention(const Tensor &query, const OptionalTensor &key,
                                   const OptionalTensor &value, const OptionalTensor &pastKey,
                                   const OptionalTensor &pastValue, const Tensor &lastPositions,
                                   const Tensor &totalLength, const OptionalTensor &cos,
                                   const OptionalTensor &sin, const OptionalTensor &givenPositions,
                                   const OptionalTensor &bias, OptionalTensor sinks, bool isCausal,
                                   bool rotates, int64_t keyHeads, int64_t window, int64_t heads,
                                   int64_t shownStep, bool isInterleaved, double scale,
                                   int64_t smoothing, double softcap) {
  require(key.has_value() == value.has_value(), "key and value go together");
  require(pastKey.has_value() == pastValue.has_value(), "past_key and past_value go together");
  require(shownStep >= 0 && shownStep <= 2, "qk_output must be from 0 to 2");
  require(heads > 0 && keyHeads > 0, "the numbers of heads must be positive");
  requireValidSizes({heads, keyHeads});
  Tensor all = splitHeads(query, key ? heads : heads + 2 * keyHeads);
  Tensor queries = slice(all, 1, 0, heads),
         keys = key ? splitHeads(*key, keyHeads) : slice(all, 1, heads, keyHeads),
         values = value ? splitHeads(*value, keyHeads) : slice(all, 1, heads + keyHeads, keyHeads);
  SymInt total = readIntegers(getOnlyElement(totalLength), {0, maxSize}).front();
  CacheRows rows(queries, lastPositions, pastKey ? pastKey->getSize(2) : 0, total);
  if (rotates) {
    require(cos && sin, "do_rotary needs cos_cache and sin_cache");
    Tensor positions = rows.positions;
    if (givenPositions) {
      // A prompt counts on from the very first of them.
      Tensor given = matchSizes(*givenPositions, positions.getSizes(), "position_ids");
      positions = where(Operand(eq(queries.getSize(2), total)),
                        positions + select(flatten(given), 0, 0), given);
    }
    queries = rotateByTables(queries, *cos, *sin, positions, isInterleaved);
    keys = rotateByTables(keys, *cos, *sin, positions, isInterleaved);
  }
  keys = rows.store(pastKey, keys);
  values = rows.store(pastValue, values);

  Attending attending(queries, slice(keys, 2, 0, total), getScale(scale));
  attending.cap(softcap);
  if (bias)
    attending.addBias(*bias);
  Tensor unmasked = attending.scores, keyIndices = attending.getKeyIndices(),
         positions = rows.toScores(rows.positions), last = rows.toScores(rows.lengths - 1);
  attending.keepOnly(keyIndices <= (isCausal ? minimum(positions, last) : last));
  if (window >= 0)
    attending.keepOnly(keyIndices > positions - std::min(window, maxSize));
  if (!sinks && smoothing == 1)
    sinks = full({heads}, 0, query.getDType());
  Tensor weights = attending.getWeights(sinks);
  return {joinHeads(attending.weigh(weights, slice(values, 2, 0, total))), keys, values,
          (shownStep == 2 ? weights : unmasked).to(query.getDType())};
}

template <>
void registerFamily<"FusedAttention">(Registry &ops) {
  ops.add(
      1,
      "com.microsoft::Attention(Tensor input, Tensor weights, Tensor? bias, Tensor? mask_index, "
      "Tensor? past, Tensor? attention_bias, Tensor? past_sequence_length, *, bool do_rotary=0, "
      "float mask_filter_value=-10000.0, int num_heads, bool past_present_share_buffer=0, "
      "SymInt[]? qkv_hidden_sizes, int rotary_embedding_dim=0, float scale=0.0, bool "
      "unidirectional=0)",
      projectAndAttend);
  ops.add(1,
          "com.microsoft::GroupQueryAttention(Tensor query, Tensor? key, Tensor? value, Tensor? "
          "past_key, Tensor? past_value, Tensor seqlens_k, Tensor total_sequence_length, Tensor? "
          "cos_cache, Tensor? sin_cache, Tensor? position_ids, Tensor? attention_bias, Tensor? "
          "head_sink, *, bool causal=1, bool do_rotary=0, int kv_num_heads, int "
          "local_window_size=-1, int num_heads, int qk_output=0, bool rotary_interleaved=0, float "
          "scale=0.0, int smooth_softmax=-1, float softcap=0.0)",
          groupQueryAttention);
  ops.add(1,
          "com.microsoft::MultiHeadAttention(Tensor query, Tensor? key, Tensor? value, Tensor? "
          "bias, Tensor? key_padding_mask, Tensor? attention_bias, Tensor? past_key, Tensor? "
          "past_value, Tensor? past_sequence_length, Tensor? cache_indirection, *, float "
          "mask_filter_value=-10000.0, int num_heads, float scale=0.0, bool unidirectional=0)",
          multiHeadAttention);
  ops.add(
      1,
      "com.microsoft::QAttention(Tensor input, Tensor weight, Tensor bias, Tensor input_scale, "
      "Tensor weight_scale, Tensor? mask_index, Tensor? input_zero_point, Tensor? "
      "weight_zero_point, Tensor? past, *, bool do_rotary=0, float mask_filter_value=-10000.0, "
      "int num_heads, bool past_present_share_buffer=0, float scale=0.0, bool unidirectional=0)",
      quantizedAttention);
}

} // namespace rushlight::ops::onnx
