/// Fusion delays an op until the root of its group runs. Updates in place limit how far.
#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// The tensor that an insert or scatter updates, or null for any other op.
mlir::Value getUpdatedTensor(mlir::Operation *op);

class Hazards {
public:
  explicit Hazards(mlir::Block &body);

  /// Counts the ops of the block from 0.
  int64_t getPosition(mlir::Operation *op) const { return positions.at(op); }

  /// Whether all that `op` reads is still there when `root` runs.
  bool operandsSurviveUntil(mlir::Operation *op, mlir::Operation *root) const;

  /// Whether an op after `op`, up to and including `root`, may write to the memory of an argument
  /// or a state. Such a write outlasts a call that fails.
  bool hasLastingWriteBetween(mlir::Operation *op, mlir::Operation *root) const;

private:
  llvm::DenseMap<mlir::Operation *, int64_t> positions;
  /// The position of the last update in place of each value.
  llvm::DenseMap<mlir::Value, int64_t> overwrittenAt;
  /// Positions, in ascending order.
  std::vector<int64_t> lastingWrites;
};

} // namespace rushlight::core
