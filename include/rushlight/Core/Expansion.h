/// Values that are computed, element by element, from weights that are smaller than they are.
#pragma once

#include "rushlight/Core/Indexing.h"

namespace rushlight::core {

/// How one element of such a value comes about.
struct Expansion {
  /// An operand that is in memory, or is a constant or an iota, and the element that is read of it.
  struct Read {
    mlir::OpOperand *use;
    SymInt position;
  };

  llvm::SmallVector<Read> reads;
  /// The maps and casts on the way from those.
  llvm::SmallVector<mlir::Operation *> steps;
};

/// Nothing unless the element at `indices` follows in a few steps from `loadTimeValues` alone.
std::optional<Expansion> findExpansion(mlir::OpOperand &use, const Indices &indices,
                                       const llvm::DenseSet<mlir::Value> &loadTimeValues);

} // namespace rushlight::core
