#pragma once

#include "rushlight/Core/Indexing.h"

#include "mlir/IR/Builders.h"

namespace rushlight::core {

/// The views, maps, casts and lookups by which a value of static sizes comes from tensors in
/// memory. It reaches back as far as that makes the bytes fewer.
class ExpansionTree {
public:
  ExpansionTree(mlir::Value root, const llvm::DenseSet<mlir::Value> &loadTimeValues);

  bool hasSteps() const { return !operands.empty(); }
  /// Of the tensors that are read, and of those among them that hold integers.
  int64_t getBytes() const { return bytes; }
  int64_t getIntegerBytes() const { return integerBytes; }
  bool readsOnly(const llvm::DenseSet<mlir::Value> &values) const;

  /// The same value in the form that Core/Expansion.h describes. Without `keepsRounding`, what
  /// differs within a block stays in f32 where the program has halves.
  mlir::Value rebuild(mlir::ImplicitLocOpBuilder &builder, bool keepsRounding) const;

private:
  struct Search;
  ExpansionTree(mlir::Value start, Indices indices, llvm::ArrayRef<mlir::Operation *> outerViews,
                Search &search);

  /// The result of a step, or else what is read.
  mlir::Value value;
  /// Those that lead from `value` to the root, last first.
  llvm::SmallVector<mlir::Operation *> views;
  std::vector<ExpansionTree> operands;
  int64_t bytes = 0, integerBytes = 0;
};

/// The same view of another value, whose dtype may differ.
mlir::Value cloneView(mlir::OpBuilder &builder, mlir::Operation *view, mlir::Value input);

} // namespace rushlight::core
