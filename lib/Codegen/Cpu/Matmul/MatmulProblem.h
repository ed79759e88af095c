#pragma once

#include "Common/Rewrite/PanelLayout.h"
#include "Cpu/KernelEmitter.h"
#include "MultiplyInstruction.h"
#include "RowLayout.h"

namespace rushlight::codegen {

/// The bodies of a matmul kernel, in their order.
enum MatmulBody : size_t { LeftBody, RightBody, EpilogueBody };

/// How the elements of one operand lie in memory.
struct OperandLayout {
  /// That of its elements before the body widens them, if it does.
  DType dtype;
  /// None unless its body is a plain load of rows of those.
  std::optional<RowLayout> rows;
  /// Whether more of its loads are contiguous down its columns than along its rows.
  bool isTransposed = false;
};

/// All that a schedule depends on, apart from the target: result[batches, rows, columns] =
/// left[batches, rows, depth] * right[batches, depth, columns].
struct MatmulProblem {
  SymInt batches, rows, columns, depth;
  OperandLayout left, right;
  /// The layout of the left operand's transpose.
  std::optional<RowLayout> leftColumns;
  /// The type that products are summed in.
  DType sumType;
  /// The right operand's panels, if it was packed at load time.
  PanelLayout packing;
  /// Whether no load of the right operand is a gather, in vectors along the columns.
  bool isRightContiguous = false;
  /// Whether `emitDotProducts` and `BlockProducts` can read the right operand well.
  bool suitsDotProducts = false, suitsBlockProducts = false;
  /// Whether symbolic rows meet a weight that is packed or quantised. A row's products are then
  /// summed in one order, whatever the number of rows, so a batch cannot change its bits.
  bool fixesOrderOfSums = false;
  /// Roughly the cycles that the epilogue takes for one vector.
  int64_t epilogueCycles = 0;
  /// Whether the epilogue does nothing but store each row of products contiguously.
  bool isEpilogueOneStore = false;
  /// Whether it has no guard, and no access that is a gather or a scatter.
  bool isEpiloguePlain = false;

  bool isPacked() const { return packing.width > 0; }
  TileTypes getTypes() const { return {left.dtype, right.dtype, sumType}; }
};

/// Looks at the bodies of the emitter's kernel, and emits nothing.
MatmulProblem describeMatmul(KernelEmitter &emitter);

} // namespace rushlight::codegen
