#pragma once

#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/Builders.h"

namespace rushlight::exporter {

/// Adds primitives before an op.
class PrimitiveBuilder : public mlir::OpBuilder {
public:
  using Value = mlir::Value;

  explicit PrimitiveBuilder(mlir::Operation *op) : OpBuilder(op), location(op->getLoc()) {}

  template <typename Op, typename... Arguments>
  Op make(const Arguments &...arguments) {
    return Op::create(*this, location, arguments...);
  }

  core::TensorType getTensor(DType dtype, const Shape &sizes) {
    return core::TensorType::get(getContext(), sizes, dtype);
  }

  /// A tensor whose elements all have these bits.
  Value fill(core::TensorType type, uint64_t bits);
  /// A tensor of the type of `like` whose elements are all this integer.
  Value fillLike(Value like, SymInt value);
  /// Each element is its index along `axis`.
  Value iota(const Shape &sizes, size_t axis);
  /// Each element is `offset + dot(strides, its index)`.
  Value getPositions(const Shape &sizes, SymInt offset, const Shape &strides);

  Value map(MapKind kind, mlir::ValueRange inputs) { return make<core::MapOp>(kind, inputs); }
  Value map(MapKind kind, Value lhs, SymInt rhs) { return map(kind, {lhs, fillLike(lhs, rhs)}); }
  Value cast(Value input, DType dtype);
  Value reshape(Value input, const Shape &sizes);
  Value flatten(Value input);
  Value broadcast(Value input, const Shape &sizes);
  Value slice(Value input, size_t axis, SymInt start, SymInt count);
  Value insert(Value target, Value update, size_t axis, SymInt start);

private:
  mlir::Location location;
};

/// The bits of the value that leaves any other as it is.
uint64_t getIdentity(Combiner combiner, DType dtype);
MapKind getMapKind(Combiner combiner);

/// The constant that all elements of `value` are, or null.
core::ConstantOp findRepeatedConstant(mlir::Value value);

/// The type of a matmul's operand or result with one batch axis, or none for a single matrix.
core::TensorType getMatrixType(core::TensorType type);

/// Whether an axis is repeated or not depending on its size at run time.
bool isDecidedAtRunTime(core::BroadcastOp op);

} // namespace rushlight::exporter
