/// Finds out when a kernel runs whether a value of a body is the same all over a box of points, in
/// a time that does not depend on the box's size. It bounds integers by interval arithmetic, so it
/// decides masks that compare positions, whatever their spelling.
#pragma once

#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

/// The i1 as a condition.
SymBool toCondition(CodeBuilder &builder, mlir::Value bit);

class BoxEvaluator {
public:
  /// `point` has the coordinates that `box` lacks. What it has values for counts as uniform.
  BoxEvaluator(KernelEmitter &emitter, Point point, llvm::ArrayRef<Span> box);

  struct Uniform {
    /// It may be false although all points agree.
    SymBool holds;
    mlir::Value value;
  };
  Uniform findUniform(mlir::Value value);

  /// Whether all points give a value that passes `test`, which makes an i1 of it.
  SymBool isAlways(mlir::Value value, llvm::function_ref<mlir::Value(mlir::Value)> test);

private:
  /// Only those of an i64 or a bool can differ.
  struct Bounds {
    SymBool areKnown;
    mlir::Value low, high;
  };

  bool varies(mlir::Value value);
  Bounds getBounds(mlir::Value value);
  Bounds getUnknown(mlir::Value value);
  Bounds boundSize(core::SizeOp op);
  Bounds boundSelect(core::MapOp op);
  std::optional<Bounds> boundLogic(core::MapOp op);
  std::optional<Bounds> boundIntegers(core::MapOp op);
  Bounds applyToUniform(mlir::Value value);
  Bounds getBit(mlir::Value value);
  Bounds getInteger(mlir::Value value);

  KernelEmitter &emitter;
  Point point;
  llvm::SmallVector<Span> box;
  llvm::DenseMap<mlir::Value, bool> varying;
  llvm::DenseMap<mlir::Value, Bounds> bounds;
};

} // namespace rushlight::codegen
