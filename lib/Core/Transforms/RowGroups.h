/// The means of the group-matmuls pass: sorting the items of a batch by their indices, and looping
/// over the groups of those that have the same.
#pragma once

#include "rushlight/Core/Control.h"

#include "mlir/IR/Builders.h"

namespace rushlight::core {

inline Shape getSizes(mlir::Value tensor) { return getTensorType(tensor).getShape(); }
/// Of [batch..., m, n].
SymInt countMatrices(mlir::Value matrices);
/// Whether the way in which `indices` are computed shows that they never decrease.
bool isAscending(mlir::Value indices);

/// Builds primitives on tensors whose first axis is a batch.
class BatchBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  using Value = mlir::Value;

  Value reshape(Value value, const Shape &sizes);
  Value cast(Value value, DType dtype);
  Value fill(TensorType type, uint64_t bits);
  /// Memory for inserts to fill, which follows from `source`, a tensor of the same rank.
  Value allocate(TensorType type, Value source);

  Value slice(Value value, SymInt start, SymInt count);
  Value replace(Value target, SymInt start, Value update);
  Value gather(Value value, Value order);

  /// Gives [batch..., m, n] a single batch axis, which the next two need.
  Value mergeBatch(Value matrices);
  Value transpose(Value matrices);
  /// Of one matrix by one, with the dtype and the precision of `like`.
  Value multiply(MatmulOp like, Value lhs, Value rhs);
};

/// The items of a batch, in the order of their indices.
class RowGroups {
public:
  RowGroups(BatchBuilder &builder, mlir::Value indices, SymInt groupCount);

  mlir::Value sort(mlir::Value items);
  mlir::Value unsort(mlir::Value items);

  /// The group of each item, and the number of items in each group.
  mlir::Value sorted, sizes;

private:
  BatchBuilder &builder;
  TensorType type;
  /// Null if the items were in order already.
  mlir::Value order;
};

/// One trip of a loop: the number of its group, and which of the sorted items are in it.
struct Trip {
  SymInt group, start, count;
  /// Makes a value of the caller available in the body.
  llvm::function_ref<mlir::Value(mlir::Value)> bringIn;
};

/// Adds loops, with a trip for each group that is not empty, to the functions of a module.
class RowGroupLoops {
public:
  /// Gives the next value of a loop's result, from the last one.
  using Body = llvm::function_ref<mlir::Value(BatchBuilder &, const Trip &, mlir::Value)>;

  explicit RowGroupLoops(mlir::ModuleOp module);

  /// The loops from now on are in this function.
  void enter(mlir::func::FuncOp function);
  mlir::Value create(BatchBuilder &builder, const RowGroups &groups, mlir::Value initial,
                     Body emitTrip);

private:
  mlir::SymbolTable functions;
  mlir::func::FuncOp caller;
  /// The number of the next symbol to be defined.
  size_t symbolCount = 0;
  /// What a body computes for itself: weights, so that they can be packed, and elementwise work on
  /// them, which then shrinks to the one matrix that a trip takes.
  llvm::DenseSet<mlir::Value> constants;
};

} // namespace rushlight::core
