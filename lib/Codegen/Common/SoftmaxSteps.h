/// What the loop over a row of an attention kernel is made of.
#pragma once

#include "AttentionAxes.h"

namespace rushlight::codegen {

using OpSet = llvm::DenseSet<mlir::Operation *>;

/// The ops for which `isSource` holds, and those that follow from them for the same key.
OpSet findFollowers(mlir::Block &body, llvm::function_ref<bool(mlir::Operation &)> isSource);

/// Those of a loop over a row that differ from key to key.
OpSet findOpsOfKey(mlir::Block &body, SymInt keyVariable);

/// The steps of a kernel's loop over a row.
struct OnlineSoftmax {
  /// Nothing unless the probabilities are f32 exponentials times a factor for the row, and nothing
  /// is stored for each key. With `ignoresRounding`, they may then be rounded to halves.
  static std::optional<OnlineSoftmax> find(core::KernelOp kernel, const AttentionAxes &axes,
                                           bool ignoresRounding = false);

  /// The `shift` is what the loop takes from each score: the maximum, or a sink that exceeds it.
  mlir::Value product, score, max, shift, exponential, total;
};

/// Whether the kernel has a softmax of masked products, which gives a hidden key a probability of
/// exactly 0. A key is hidden if its score would lie below `mostHidden` for a product of 0.
bool hasMaskedScores(core::KernelOp kernel, SymInt keyVariable);

/// With moderate operands, a product moves no score from one of these bounds to near the other.
constexpr double mostHidden = -1e37, leastVisible = -1e30, mostModerate = 1e12;

} // namespace rushlight::codegen
