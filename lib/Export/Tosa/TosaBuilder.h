#pragma once

#include "Common/ForeignLowering.h"

namespace rushlight::exporter::tosa {

/// The part of the lowering to TOSA that is not about primitives.
///
/// A symbolic integer takes two forms. As a number it is a tensor of rank 0. As a size it is, where
/// possible, never named at all: TOSA 1.0 infers it, or takes it from another tensor's axis. Only
/// failing that do the shape ops of TOSA 1.1 compute it.
class TosaBuilder : public ForeignLowering {
public:
  /// `integerType` is that of symbolic integers as numbers.
  TosaBuilder(mlir::ModuleOp module, bool appendsWeights, DType integerType)
      : ForeignLowering(module, appendsWeights, "TOSA", "tosa"), integerType(integerType) {}

protected:
  /// A value of the output, with the symbolic sizes that its builtin type lacks.
  struct Tensor {
    Shape getShape() const { return type.getShape(); }
    DType getDType() const { return type.getDType(); }

    Value value;
    core::TensorType type;
  };

  Type getElementType(DType dtype) override;
  Value makeInteger(int64_t value) override;
  Value compute(Arithmetic kind, Value lhs, Value rhs) override;
  Value compare(Comparison kind, Value lhs, Value rhs) override;
  Value toInteger(Value scalar) override;
  Value getSize(Value tensor, int64_t axis) override;
  void require(Value, llvm::StringRef) override {}
  Value recast(Value tensor, Type type) override;
  Value readArgument(Value argument, core::TensorType type) override;
  Value loadState(core::StateOp state) override;
  void storeState(core::StateOp state, Value value) override;
  ValueRange makeBranch(Value condition, mlir::TypeRange types, BodyBuilder ifTrue,
                        BodyBuilder ifFalse) override;
  ValueRange makeLoop(ValueRange initial, llvm::function_ref<Value(ValueRange)> goesOn,
                      BodyBuilder body) override;
  Operation *makeLiteral(mlir::ElementsAttr data, core::TensorType type) override;

  core::TensorType getType(DType dtype, const Shape &sizes) {
    return core::TensorType::get(builder.getContext(), sizes, dtype);
  }
  Tensor makeTensor(llvm::StringRef name, core::TensorType type, ValueRange operands,
                    Attributes attributes = {}) {
    return {emit(name, convert(type), operands, attributes), type};
  }
  Tensor evaluateNumber(SymInt value) { return {evaluate(value), getType(integerType, {})}; }
  /// The sizes are constants.
  Tensor makeConstant(core::TensorType type, uint64_t bits);
  Tensor fill(core::TensorType type, uint64_t bits);
  /// The operands have one rank, and repeat along their axes of size 1.
  Tensor apply(llvm::StringRef name, DType dtype, llvm::ArrayRef<Tensor> operands,
               Attributes attributes = {});
  Tensor cast(const Tensor &input, DType dtype);
  Tensor reshape(const Tensor &input, const Shape &sizes);
  Tensor broadcast(const Tensor &input, const Shape &sizes);
  Tensor slice(Tensor input, const Shape &starts, const Shape &sizes);
  Tensor slice(const Tensor &input, size_t axis, SymInt start, SymInt size);
  Tensor reverse(const Tensor &input, size_t axis);
  Tensor pad(const Tensor &input, const Shape &before, const Shape &after, uint64_t bits);
  Tensor pad(const Tensor &input, size_t axis, SymInt before, SymInt after);
  Tensor concatenate(llvm::ArrayRef<Tensor> parts, size_t axis);
  /// 0, 1, 2, ... as i32.
  Tensor count(SymInt length);

  /// Lets later ops take symbolic sizes from this tensor.
  void noteAxes(const Tensor &tensor);

private:
  /// An axis of a tensor that has been made.
  struct Axis {
    SymInt getSize() const { return tensor.type.getSizes()[number]; }

    Tensor tensor;
    size_t number;
  };
  struct ShapeAlgebra;

  /// The first in reach that passes the test, or null.
  const Axis *findAxis(llvm::function_ref<bool(SymInt size)> test) const;
  /// A tensor of rank 1 that holds `true`.
  Tensor makeMarks(const Axis &axis);
  Tensor makeMarks(SymInt length);
  Tensor tile(const Tensor &input, const Shape &multiples);

  Type getShapeType(size_t rank);
  Value makeShape(llvm::ArrayRef<SymInt> sizes);
  Value makeDimension(SymInt size);

  void fillRegion(mlir::Region &region, mlir::TypeRange types, BodyBuilder body);
  /// Replaces an op by one whose regions get all that they use as arguments.
  ValueRange isolate(Operation *op, bool isLoop);
  mlir::StringAttr declareVariable(core::StateOp state);

  DType integerType;
  llvm::DenseMap<Value, core::TensorType> argumentTypes;
  std::vector<Axis> axes;
  llvm::StringMap<mlir::StringAttr> variables;
};

} // namespace rushlight::exporter::tosa
