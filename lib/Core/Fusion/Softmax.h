/// The one place that knows a softmax when it sees one, whether a program names it or spells it
/// out.
#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// The steps of `total = sum(exp(scores - max(scores)))`. Views may lie between them, so it is a
/// softmax only in a kernel that computes one element of each at every point.
///
/// A sink, which is one more logit of each row, may raise the maximum and add to the total.
struct Softmax {
  mlir::Value scores, max, exponentials, total;

  static std::optional<Softmax> match(ReduceOp total);

  /// Whether `value` is the exponentials divided by their total, with 0 in place of any of them.
  bool hasProbabilities(mlir::Value value) const;
};

/// If `probabilities` is a softmax without a sink: the reciprocal of the total, spread over each
/// row. It is NaN just where a probability is. Otherwise null.
mlir::Value findSoftmaxFactor(mlir::Value probabilities);

} // namespace rushlight::core
