#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// The passes that a body takes over a row, whose axes have `variables`. An accumulation ends a
/// sweep, and what depends on it goes in a later one, so a softmax takes three.
struct SweepPlan {
  struct Sweep {
    llvm::SmallVector<core::AccumulateOp> accumulations;
    /// Stores, guards and the yield.
    llvm::SmallVector<mlir::Operation *> effects;
  };

  SweepPlan(mlir::Block &body, llvm::ArrayRef<SymInt> variables);

  std::vector<Sweep> sweeps;
  /// Those that run once for the row, after all sweeps.
  llvm::SmallVector<mlir::Operation *> finalEffects;
  core::ProductOp product;
  /// The ops whose values change along the row.
  llvm::DenseSet<mlir::Operation *> varying;
};

/// PyTorch's scans accumulate in f64.
DType getAccumulatorType(core::AccumulateOp op);

} // namespace rushlight::codegen
