#pragma once

#include "Common/Term.h"

#include "mlir/IR/BuiltinOps.h"

namespace rushlight::exporter::tosa {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// The limit of TOSA's level 8K.
constexpr int64_t maxRank = 6;

/// Adds primitives before an op, and those of TOSA's ops that no primitive stands for.
class Rewriter : public PrimitiveBuilder {
public:
  using PrimitiveBuilder::PrimitiveBuilder;

  /// A `torch.operator` on `core` tensors, which in the end becomes the op `tosa.<name>`.
  Value makeNative(llvm::StringRef name, core::TensorType type, mlir::ValueRange operands,
                   llvm::ArrayRef<mlir::NamedAttribute> attributes = {});
  /// TOSA's cast, which rounds a float to the nearest integer, and to the even one at a tie.
  Value roundToI32(Value input);
  /// A tensor of size 1, as zero points are.
  Value makeZeroPoint(DType dtype, int64_t value) { return fill(getTensor(dtype, {1}), value); }
  /// One element stands for all.
  Value makeLiteral(core::TensorType type, llvm::ArrayRef<double> elements);

  Term term(Value value) { return {*this, value}; }
  Value reorder(Value input, llvm::ArrayRef<int64_t> order);
  Value shiftAxis(Value input, int64_t from, int64_t to);
  /// Gives a tensor of rank 1 these sizes, of which its own is number `axis`.
  Value spread(Value line, const Shape &sizes, size_t axis);
  Value surround(Value input, const Shape &before, const Shape &after, uint64_t bits);
  /// The elements at `indices`, which have rank 1, along one axis.
  Value take(Value input, int64_t axis, Value indices);
  /// Ends an axis where the last window does, which TOSA insists on. The windows cover `reach`
  /// elements, `before` of which are padding. It updates the padding at the end.
  Value trim(Value image, size_t axis, SymInt reach, int64_t before, int64_t &after);
  /// A copy of an op of one result, with other operands and another type.
  Value repeat(mlir::Operation *op, mlir::ValueRange operands, core::TensorType type);
};

/// Visits the live ops from the last to the first, so that each sees its operands as they were.
/// `rewrite` gives what replaces the op's one result, or null.
void rewriteOps(mlir::ModuleOp module, llvm::function_ref<mlir::Value(mlir::Operation *)> rewrite);

/// The ops of every function that have one result, in order.
llvm::SmallVector<mlir::Operation *> listOps(mlir::ModuleOp module);

/// Nothing unless all are constants.
std::optional<llvm::SmallVector<int64_t>> getConstants(llvm::ArrayRef<SymInt> values);

inline Shape getShape(mlir::Value value) { return core::getTensorType(value).getShape(); }

} // namespace rushlight::exporter::tosa
