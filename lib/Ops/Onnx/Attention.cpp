/// ONNX's own attention and rotary embedding, and the steps that ONNX Runtime's share with them.
#include "Heads.h"
#include "rushlight/Ops/Heads.h"

namespace rushlight::ops::onnx {

Tensor splitHeads(const Tensor &tensor, SymInt heads) {
  requireRank(tensor, 3, "a tensor with all heads in each row");
  SymInt size = floorDiv(tensor.getSize(2), heads);
  require(heads > 0 && eq(size * heads, tensor.getSize(2)), "the rows of {} do not form {} heads",
          tensor, heads);
  Shape sizes{tensor.getSize(0), tensor.getSize(1), heads, size};
  return transpose(reshape(slice(tensor, 2, 0, heads * size), sizes), 1, 2);
}

Tensor joinHeads(const Tensor &tensor) {
  return reshape(transpose(tensor, 1, 2),
                 {tensor.getSize(0), tensor.getSize(2), tensor.getSize(1) * tensor.getSize(3)});
}

Tensor appendToPast(const OptionalTensor &past, const Tensor &current) {
  if (!past)
    return current;
  requireRank(*past, 4, "the past state");
  requireSameDType(*past, current);
  Shape sizes = withSize(current.getSizes(), 2, past->getSize(2));
  return concatenate({matchSizes(*past, sizes, "the past state"), current}, 2);
}

Tensor rotateHeads(const Tensor &heads, const Tensor &cos, const Tensor &sin, bool isInterleaved) {
  requireRank(cos, 3, "the cosines of the positions");
  SymInt pairs = cos.getSize(2), size = heads.getSize(3);
  require(2 * pairs <= size, "heads of size {} do not have {} pairs to rotate", size, pairs);
  // The positions come before the heads, as they do in memory after a projection.
  Tensor x = widenFloat(transpose(heads, 1, 2)), turned = slice(x, 3, 0, 2 * pairs);
  Shape outer = getSizeRange(x, 0, 3);
  Shape split = concat(outer, isInterleaved ? Shape{pairs, 2} : Shape{2, pairs});
  int64_t pairAxis = isInterleaved ? 4 : 3;
  auto spread = [&](const Tensor &table) {
    Tensor matched = matchSizes(table, cos.getSizes(), "the sines").to(x.getDType());
    return reshape(broadcastTo(unsqueeze(unsqueeze(matched, 2), pairAxis), split),
                   turned.getSizes());
  };
  Tensor partners = reshape(slice(reshape(turned, split), pairAxis, 1, 2, -1), turned.getSizes());
  Tensor isFirst = isInterleaved ? equal(iota(2 * pairs) & 1, 0) : iota(2 * pairs) < pairs;
  turned = turned * spread(cos) + where(isFirst, -partners, partners) * spread(sin);
  Tensor rest = slice(transpose(heads, 1, 2), 3, 2 * pairs, size - 2 * pairs);
  return transpose(concatenate({turned.to(heads.getDType()), rest}, 3), 1, 2);
}

Tensor rotateByTables(const Tensor &heads, const Tensor &cos, const Tensor &sin,
                      const Tensor &positions, bool isInterleaved) {
  requireRank(cos, 2, "the table of cosines");
  requireRank(positions, 2, "the positions");
  Tensor rows = checkIndices(positions, cos.getSize(0), 0);
  return rotateHeads(heads, gather(cos, {rows}),
                     gather(matchSizes(sin, cos.getSizes(), "the table of sines"), {rows}),
                     isInterleaved);
}

/// Gives the keys or the values the batch of the queries, and a head for each of theirs.
static Tensor matchQueries(const Tensor &tensor, const Tensor &queries, std::string_view name) {
  requireFloat(tensor);
  requireRank(tensor, 4, name);
  return repeatHeads(matchSizes(tensor, withSize(tensor.getSizes(), 0, queries.getSize(0)), name),
                     queries.getSize(1));
}

Attending::Attending(const Tensor &query, const Tensor &key, std::optional<double> factor)
    : dtype(query.getDType()) {
  requireRank(query, 4, "the queries");
  requireSameDType(query, key);
  scores = scale(multiplyMatrices(query, transpose(matchQueries(key, query, "the keys"), 2, 3)),
                 factor ? Operand(*factor) : getDefaultScale(query));
}

void Attending::cap(double limit) {
  if (limit > 0)
    scores = tanh(scores / limit) * limit;
}

void Attending::addBias(const Tensor &bias) {
  scores = scores + broadcastTo(bias.to(scores.getDType()), scores.getSizes());
}

void Attending::keepOnly(const Tensor &isVisible) {
  scores = where(broadcastTo(isVisible, scores.getSizes()), scores, -infinity);
}

Tensor Attending::getWeights(const OptionalTensor &sinks) const {
  if (!sinks)
    return Softmax(scores, {3}).getSafeProbabilities();
  Tensor column =
      reshape(matchSizes(*sinks, {scores.getSize(1)}, "the sinks"), {1, scores.getSize(1), 1, 1});
  column = broadcastTo(column.to(scores.getDType()), withSize(scores.getSizes(), 3, 1));
  return slice(Softmax(concatenate({scores, column}, 3), {3}).getProbabilities(), 3, 0,
               scores.getSize(3));
}

Tensor Attending::weigh(const Tensor &weights, const Tensor &value) const {
  Tensor values = matchQueries(value, weights, "the values");
  if (getComputeType(values.getDType()) != weights.getDType())
    values = values.to(weights.getDType());
  return multiplyMatrices(weights, values).to(dtype);
}

static void applyMask(Attending &attending, const Tensor &mask) {
  constexpr int64_t firstOpsetThatPads = 24;
  bool isBool = mask.getDType() == DType::Bool;
  Tensor whole = atLeast1D(isBool ? mask : mask.to(attending.scores.getDType()));
  SymInt missing = attending.scores.getSize(3) - whole.getSize(-1);
  if (getOpset() >= firstOpsetThatPads && missing != 0) {
    require(missing >= 0, "the mask {} is longer than the keys", mask);
    Shape none(whole.getRank(), 0);
    whole = pad(whole, none, withSize(none, whole.getRank() - 1, missing),
                isBool ? Operand(SymBool(false)) : -infinity);
  }
  if (isBool)
    attending.keepOnly(whole);
  else
    attending.addBias(whole);
}

static std::tuple<Tensor, Tensor, Tensor, Tensor>
attention(const Tensor &query, const Tensor &key, const Tensor &value, const OptionalTensor &mask,
          const OptionalTensor &pastKey, const OptionalTensor &pastValue,
          const OptionalTensor &keyCounts, bool isCausal, std::optional<int64_t> keyHeads,
          int64_t leftWindow, std::optional<int64_t> queryHeads, int64_t shownStep,
          int64_t rightWindow, std::optional<double> scale, double softcap,
          OptionalDType precision) {
  bool isJoined = query.getRank() == 3;
  require(!isJoined || (queryHeads && keyHeads), "inputs of rank 3 need the numbers of heads");
  require(pastKey.has_value() == pastValue.has_value(), "past_key and past_value go together");
  require(!pastKey || !keyCounts, "nonpad_kv_seqlen cannot be used with a past state");
  require(shownStep >= 0 && shownStep <= 3, "qk_matmul_output_mode must be from 0 to 3");
  for (int64_t window : {leftWindow, rightWindow})
    require(window >= -1, "a window's size must be -1 or more, got {}", SymInt(window));
  auto split = [&](const Tensor &tensor, std::optional<int64_t> heads) {
    requireRank(tensor, isJoined ? 3 : 4, "each of Q, K and V");
    return isJoined ? splitHeads(tensor, *heads) : tensor;
  };
  Tensor queries = split(query, queryHeads), keys = appendToPast(pastKey, split(key, keyHeads)),
         values = appendToPast(pastValue, split(value, keyHeads));

  Attending attending(queries, keys, scale);
  std::vector<Tensor> steps{attending.scores};
  attending.cap(softcap);
  steps.push_back(attending.scores);
  if (mask)
    applyMask(attending, *mask);
  Tensor keyIndices = attending.getKeyIndices(), positions = attending.getQueryIndices();
  if (pastKey)
    positions = positions + pastKey->getSize(2);
  if (keyCounts) {
    SymInt batch = queries.getSize(0);
    Tensor counts = reshape(matchSizes(*keyCounts, {batch}, "nonpad_kv_seqlen"), {batch, 1, 1, 1});
    attending.keepOnly(keyIndices < counts);
    positions = positions + (counts - queries.getSize(2));
  }
  if (isCausal || rightWindow >= 0)
    attending.keepOnly(keyIndices <= positions + (isCausal ? 0 : std::min(rightWindow, maxSize)));
  if (leftWindow >= 0)
    attending.keepOnly(keyIndices >= positions - std::min(leftWindow, maxSize));
  steps.push_back(attending.scores);
  // The softmax is never less precise than f32.
  if (precision == DType::F64)
    attending.scores = attending.scores.to(DType::F64);
  steps.push_back(attending.getWeights().to(steps[0].getDType()));
  Tensor output = attending.weigh(steps.back(), values);
  return {isJoined ? joinHeads(output) : output, keys, values,
          steps[shownStep].to(query.getDType())};
}

static Tensor rotaryEmbedding(const Tensor &x, const Tensor &cos, const Tensor &sin,
                              const OptionalTensor &positions, bool isInterleaved, SymInt heads,
                              int64_t turnedSize) {
  Tensor split = x.getRank() == 4 ? x : splitHeads(x, heads);
  Tensor result = positions ? rotateByTables(split, cos, sin, *positions, isInterleaved)
                            : rotateHeads(split, cos, sin, isInterleaved);
  SymInt turned = turnedSize == 0 ? split.getSize(3) : turnedSize;
  require(eq(2 * cos.getSize(-1), turned), "{} does not have a column for each pair among {}", cos,
          turned);
  return x.getRank() == 4 ? result : joinHeads(result);
}

/// ONNX Runtime's also takes the first position alone, and may leave the heads to the tables.
static Tensor runtimeRotaryEmbedding(const Tensor &x, const Tensor &given, const Tensor &cos,
                                     const Tensor &sin, bool isInterleaved, bool isRagged,
                                     int64_t heads, int64_t turnedSize, double scale) {
  require(!isRagged, "is_packed_batching is not supported");
  require(scale == 1, "a scale other than 1 is not supported");
  require(x.getRank() == 3 || x.getRank() == 4, "expected an input of rank 3 or 4, got {}", x);
  requireRank(cos, 2, "the table of cosines");
  require(heads > 0 || turnedSize == 0 || x.getRank() == 4, "rotary_embedding_dim needs num_heads");
  Tensor positions = given;
  if (given.getRank() < 2)
    positions = unsqueeze(iota(x.getSize(-2)) + matchSizes(flatten(given), {1}, "position_ids"), 0);
  return rotaryEmbedding(x, cos, sin, positions, isInterleaved,
                         heads > 0 ? heads : floorDiv(x.getSize(-1), 2 * cos.getSize(1)),
                         turnedSize);
}

template <>
void registerFamily<"Attention">(Registry &ops) {
  ops.add(23,
          "Attention(Tensor Q, Tensor K, Tensor V, Tensor? attn_mask, Tensor? past_key, Tensor? "
          "past_value, Tensor? nonpad_kv_seqlen, *, bool is_causal=0, int? kv_num_heads, int "
          "left_window_size=-1, int? q_num_heads, int qk_matmul_output_mode=0, int "
          "right_window_size=-1, float? scale, float softcap=0.0, ScalarType? softmax_precision)",
          attention);
  ops.add(23,
          "RotaryEmbedding(Tensor X, Tensor cos_cache, Tensor sin_cache, Tensor? position_ids, *, "
          "bool interleaved=0, SymInt num_heads=0, int rotary_embedding_dim=0)",
          rotaryEmbedding);
  ops.add(
      1,
      "com.microsoft::RotaryEmbedding(Tensor input, Tensor position_ids, Tensor cos_cache, "
      "Tensor sin_cache, *, bool interleaved=0, bool is_packed_batching=0, int num_heads=0, int "
      "rotary_embedding_dim=0, float scale=1.0)",
      runtimeRotaryEmbedding);
}

} // namespace rushlight::ops::onnx
