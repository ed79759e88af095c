#pragma once

#include "Cpu/KernelEmitter.h"
#include "RowLayout.h"

namespace rushlight::codegen {

/// The bodies of a matmul kernel, in their order.
enum MatmulBody : size_t { LeftBody, RightBody, EpilogueBody };

/// How the elements of one operand lie in memory.
struct OperandLayout {
  /// What its body yields.
  DType dtype;
  /// None unless its body is a plain load of rows.
  std::optional<RowLayout> rows;
  /// Whether more of its loads are contiguous down its columns than along its rows.
  bool isTransposed = false;
  /// Whether its elements are bf16, perhaps widened.
  bool isBF16 = false;
};

/// All that a schedule depends on, apart from the target: result[batches, rows, columns] =
/// left[batches, rows, depth] * right[batches, depth, columns].
struct MatmulProblem {
  SymInt batches, rows, columns, depth;
  OperandLayout left, right;
  /// The width of the right operand's panels if it was packed at load time, and else 0.
  int64_t packedWidth = 0;
  /// Whether those panels are in AMX's layout.
  bool isPackedForAmx = false;
  /// Whether no load of the right operand is a gather, in vectors along the columns.
  bool isRightContiguous = false;
  /// Whether `emitDotProducts` and `BlockProducts` can read the right operand well.
  bool suitsDotProducts = false, suitsBlockProducts = false;
  /// Roughly the cycles that the epilogue takes for one vector.
  int64_t epilogueCycles = 0;
  /// Whether the epilogue does nothing but store each row of products contiguously.
  bool isEpilogueOneStore = false;

  bool isPacked() const { return packedWidth > 0; }
  /// The type that products are summed in.
  DType getSumType() const { return left.dtype; }
};

/// Looks at the bodies of the emitter's kernel, and emits nothing.
MatmulProblem describeMatmul(KernelEmitter &emitter);

} // namespace rushlight::codegen
