#pragma once

#include "BodyEvaluator.h"

namespace rushlight::codegen {

/// The bodies of an attention kernel, in their order.
enum AttentionBody : size_t { QueryBody, KeyBody, SoftmaxBody, ValueBody, ResultBody };

/// The axes of an attention kernel: scores[queries, keys] are summed over the depth, and
/// result[queries, columns] over the keys.
struct AttentionAxes {
  explicit AttentionAxes(core::KernelOp kernel);

  /// The batch's extents, with one place for all the heads that share their keys and values.
  Shape getKeyBatchExtents() const;
  /// Where the first of the heads is that have the `number`th set of keys and values.
  Point locateKeys(BodyEvaluator &emitter, SymInt number) const;
  /// The `member`th of the heads from `first` on.
  Point getMember(const Point &first, SymInt member) const;

  Shape batchVariables, batchExtents;
  SymInt queryVariable, keyVariable, depthVariable, columnVariable;
  SymInt queries, keys, depth, columns;
  /// How many neighbours along the last batch axis have the same keys and values.
  int64_t sharingHeads;
  /// The type that it computes in.
  DType dtype;
};

} // namespace rushlight::codegen
