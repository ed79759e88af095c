#pragma once

#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/Builders.h"

namespace rushlight::core {

/// A tensor as its parts, which lie end to end along an axis.
struct Concatenation {
  int64_t axis = 0;
  llvm::SmallVector<mlir::Value> parts;

  /// Those of the inserts that end in `last`, if that is all that they do. Sizes are static.
  static std::optional<Concatenation> match(InsertOp last);

  /// The parts of the result of `op`, a view, a cast or a gather whose first operand is this
  /// tensor. None if it mixes them.
  std::optional<Concatenation> follow(mlir::ImplicitLocOpBuilder &builder,
                                      mlir::Operation *op) const;

  /// Adds the inserts.
  mlir::Value join(mlir::ImplicitLocOpBuilder &builder) const;
};

/// The same value as `whole.join`, for parts that are computed alike from different tensors. It
/// stacks those tensors, and does the work once on the stacks. Null if the parts are not alike.
mlir::Value joinSources(mlir::ImplicitLocOpBuilder &builder, const Concatenation &whole);

} // namespace rushlight::core
