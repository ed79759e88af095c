#pragma once

#include "Common/Lowering.h"

namespace rushlight::exporter {

/// The part of the lowering to Linalg that is not about primitives.
class LinalgBuilder : public Lowering {
public:
  using Lowering::Lowering;

protected:
  Type convert(core::TensorType type) override;
  Type getElementType(DType dtype) override;
  Type getScalarType(DType dtype) override { return getElementType(dtype); }
  Type getReferenceType(core::TensorType type) override { return convert(type); }

  Value makeInteger(int64_t value) override;
  Value compute(Arithmetic kind, Value lhs, Value rhs) override;
  Value compare(Comparison kind, Value lhs, Value rhs) override;
  Value toInteger(Value scalar) override;
  Value getSize(Value tensor, int64_t axis) override;
  void require(Value condition, llvm::StringRef message) override;

  Value toTensor(Value scalar, core::TensorType type) override;
  Value toScalar(Value tensor, DType dtype) override;
  Value recast(Value tensor, Type type) override;

  Value readArgument(Value argument, core::TensorType) override { return argument; }
  void writeArgument(Value, Value value, Values &results) override { results.push_back(value); }
  Value loadState(core::StateOp state) override;
  void storeState(core::StateOp state, Value value) override;

  ValueRange makeBranch(Value condition, mlir::TypeRange types, BodyBuilder ifTrue,
                        BodyBuilder ifFalse) override;
  ValueRange makeLoop(ValueRange initial, llvm::function_ref<Value(ValueRange)> goesOn,
                      BodyBuilder body) override;
  Operation *makeLiteral(mlir::ElementsAttr data, core::TensorType type) override;

  /// Gives an element of the result, from those of the inputs and then of the output. It may not
  /// call `evaluate`, whose values it would keep to itself.
  using ElementBuilder = llvm::function_ref<Value(ValueRange elements)>;

  llvm::SmallVector<mlir::OpFoldResult> evaluateAll(llvm::ArrayRef<SymInt> expressions);
  Value makeScalar(DType dtype, uint64_t bits);
  Value makeEmpty(core::TensorType type);
  Value makeFilled(core::TensorType type, Value element);
  /// The last map is the output's. The loops that it lacks are reductions.
  Value makeGeneric(ValueRange inputs, Value output, llvm::ArrayRef<mlir::AffineMap> maps,
                    ElementBuilder body);
  /// Each input lines up with the last axes of the result, and repeats where its type has a 1.
  Value makeElementwise(core::TensorType type, ValueRange inputs, ElementBuilder body);
  /// In the body of a generic: the variables of loops `first` to `end`.
  Values getIndices(int64_t first, int64_t end);
  Value reshape(Value input, core::TensorType from, core::TensorType to);

private:
  mlir::SymbolRefAttr declareGlobal(core::StateOp state);

  llvm::StringMap<mlir::SymbolRefAttr> globals;
};

} // namespace rushlight::exporter
