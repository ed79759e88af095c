/// What the spellings of attention share.
#pragma once

#include "rushlight/Ops/Define.h"

namespace rushlight::ops {

/// The operands of attention, with a head of keys and values for each head of queries.
struct Attention {
  struct Derivatives {
    Tensor query, key, value;
    /// In the compute type. It is also that of a mask which is added to the scores.
    Tensor scores;
  };

  Attention(const Tensor &query, const Tensor &key, const Tensor &value, double dropout,
            const std::optional<Operand> &factor, bool hasGroups);

  Tensor getScores(const OptionalTensor &mask, bool isCausal, SymInt firstQuery = 0) const;
  /// The output, and the softmax that weighed the values.
  std::pair<Tensor, Softmax> attend(const OptionalTensor &mask, bool isCausal) const;

  // These two need groups, and operands of rank 4.

  /// The output with the strides of the query, and the logsumexp of each row of scores.
  TensorPair attendWithLogSum(const OptionalTensor &mask, bool isCausal) const;
  /// With dropout, the generator must be in the state in which `attend` found it.
  Derivatives differentiate(const Tensor &given, const Tensor &output, const Tensor &logSum,
                            const OptionalTensor &mask, bool isCausal) const;

  Tensor query, key, value;
  Operand factor;
  double dropout;
  /// As they were given.
  SymInt keyHeads, valueHeads;
};

} // namespace rushlight::ops
