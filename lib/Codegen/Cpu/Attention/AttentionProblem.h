#pragma once

#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

/// The bodies of an attention kernel, in their order.
enum AttentionBody : size_t { QueryBody, KeyBody, SoftmaxBody, ValueBody, ResultBody };

/// The axes of an attention kernel: scores[queries, keys] are summed over the depth, and
/// result[queries, columns] over the keys.
struct AttentionProblem {
  /// Looks at the bodies of the emitter's kernel, and emits nothing.
  explicit AttentionProblem(KernelEmitter &emitter);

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

} // namespace rushlight::codegen
