#pragma once

#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/Builders.h"

namespace rushlight::core {

/// A value, and the views that lead from it to the one that a search began at, last first.
struct Viewed {
  mlir::Value source;
  llvm::SmallVector<mlir::Operation *> views;

  /// Goes on to what `source` is a view of.
  void skipViews();
};

/// Adds primitives before an op, with the casts and broadcasts that they need.
class TensorBuilder : public mlir::ImplicitLocOpBuilder {
public:
  explicit TensorBuilder(mlir::Operation *before)
      : ImplicitLocOpBuilder(before->getLoc(), before) {}

  mlir::Value fill(TensorType type, double element);
  mlir::Value cast(mlir::Value value, DType dtype);
  mlir::Value reshape(mlir::Value value, const Shape &sizes);
  mlir::Value broadcast(mlir::Value value, const Shape &sizes);
  mlir::Value applyViews(const Viewed &viewed);

  /// The operands have one rank. The right one takes the dtype of the left.
  mlir::Value map(MapKind kind, mlir::Value lhs, mlir::Value rhs);
  mlir::Value map(MapKind kind, mlir::Value lhs, double rhs);
  /// A sum or a difference that need not round a product among its operands.
  mlir::Value contract(MapKind kind, mlir::Value lhs, mlir::Value rhs);
  /// Keeps the axes, with a size of 1.
  mlir::Value reduce(Combiner combiner, mlir::Value value, llvm::ArrayRef<int64_t> axes);
};

/// The sizes that operands of one rank broadcast to, where each is 1 or equals the other.
Shape getJointSizes(mlir::Value lhs, mlir::Value rhs);

} // namespace rushlight::core
