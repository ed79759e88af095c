#pragma once

#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

/// The bodies of an attention kernel, in their order.
enum AttentionBody : size_t { QueryBody, KeyBody, SoftmaxBody, ValueBody, ResultBody };

/// The axes of an attention kernel: scores[queries, keys] are summed over the depth, and
/// result[queries, columns] over the keys.
struct AttentionProblem {
  AttentionProblem(core::KernelOp kernel, const Target &target);

  Span getDepth() const;
  Span getColumns() const;
  /// The batch's extents, with one place for all the heads that share their keys and values.
  Shape getKeyBatchExtents() const;
  /// Where the first of the heads is that have the `number`th set of keys and values.
  Point locateKeys(KernelEmitter &emitter, SymInt number) const;
  /// The `member`th of the heads from `first` on.
  Point getMember(const Point &first, SymInt member) const;
  /// All those heads, as one side of a box.
  Span getMembers(const Point &first) const;

  Shape batchVariables, batchExtents;
  SymInt queryVariable, keyVariable, depthVariable, columnVariable;
  SymInt queries, keys, depth, columns;
  /// How many neighbours along the last batch axis have the same keys and values.
  int64_t sharingHeads;
  /// The type that it computes in, and the lanes of a vector of that.
  DType dtype;
  int64_t lanes;
};

inline Span getWhole(SymInt variable, SymInt extent) {
  return {variable, 0, extent, getKnownDivisor(extent)};
}

inline SymInt roundUp(SymInt count, int64_t multiple) {
  return ceilDiv(count, multiple) * multiple;
}

} // namespace rushlight::codegen
