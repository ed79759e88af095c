/// What ONNX's and ONNX Runtime's spellings of attention share. Tensors of heads are [batch, heads,
/// positions, size].
#pragma once

#include "Define.h"

namespace rushlight::ops::onnx {

/// From [batch, positions, heads * size], and back.
Tensor splitHeads(const Tensor &tensor, SymInt heads);
Tensor joinHeads(const Tensor &tensor);

/// The past keys or values, if there are any, and then the new ones.
Tensor appendToPast(const OptionalTensor &past, const Tensor &current);

/// Turns the first pairs of each head by the angles of their positions. `cos` and `sin` are [batch
/// or 1, positions, pairs]. A pair is two neighbours, or else one from each half of what is turned.
Tensor rotateHeads(const Tensor &heads, const Tensor &cos, const Tensor &sin, bool isInterleaved);
/// The same with tables that have a row for each position. `positions` is [batch or 1, positions].
Tensor rotateByTables(const Tensor &heads, const Tensor &cos, const Tensor &sin,
                      const Tensor &positions, bool isInterleaved);

/// Attention, step by step. All the tensors of scores are in the compute type.
class Attending {
public:
  /// Heads of queries may share keys. A `scale` of none is one over the root of a head's size.
  Attending(const Tensor &query, const Tensor &key, std::optional<double> scale);

  /// Makes each score `limit * tanh(score / limit)`, unless the limit is 0.
  void cap(double limit);
  /// These take operands that broadcast to the scores.
  void addBias(const Tensor &bias);
  void keepOnly(const Tensor &isVisible);

  /// The index of each key and of each query, in shapes that broadcast to the scores.
  Tensor getKeyIndices() const { return getIndexAlong(scores.getSizes(), 3); }
  Tensor getQueryIndices() const { return getIndexAlong(scores.getSizes(), 2); }

  /// The softmax, which is 0 where no key is visible. A head's sink is a further score in each row.
  Tensor getWeights(const OptionalTensor &sinks = std::nullopt) const;
  /// In the dtype of the queries.
  Tensor weigh(const Tensor &weights, const Tensor &value) const;

  Tensor scores;

private:
  DType dtype;
};

} // namespace rushlight::ops::onnx
