/// All-reduce, which exports spell by sending each device's addend to all and adding on each.
#pragma once

#include "Homes.h"

#include "mlir/IR/Builders.h"

namespace rushlight::core {

/// Additions of tensors from several ranks, done as a reduce-scatter and an all-gather. Each rank
/// that takes part gets one stretch of every addend, does the program's own steps on it, and sends
/// the outcome to those that need the sum. So each element is added in the program's order, and has
/// the bits that one process gives it.
struct Sum {
  /// The additions and casts, in order. The last gives the sum.
  llvm::SmallVector<mlir::Operation *> steps;
  llvm::SetVector<mlir::Value> addends;
  /// The ranks that take part.
  RankSet members;

  /// The sum that ends in `op`, if there is one that is cheaper this way than sent whole.
  static std::optional<Sum> find(mlir::Operation *op, int rankCount);

  /// Emits the part of `rank`, as two exchanges numbered from `number`. Gives the sum, if that rank
  /// is among those `needing` it.
  mlir::Value emit(mlir::OpBuilder &builder, int rank, const RankSet &needing,
                   int64_t number) const;
};

} // namespace rushlight::core
