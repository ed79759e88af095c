#pragma once

#include "Common/Lowering.h"
#include "rushlight/Torch/TorchDialect.h"

namespace rushlight::exporter {

/// The part of the lowering to the backend contract that is not about primitives.
class TorchBuilder : public Lowering {
public:
  using Lowering::Lowering;

protected:
  Type convert(core::TensorType type) override;
  Type getElementType(DType dtype) override;
  Type getScalarType(DType dtype) override;
  Type getReferenceType(core::TensorType type) override;

  Value makeInteger(int64_t value) override;
  Value compute(Arithmetic kind, Value lhs, Value rhs) override;
  Value compare(Comparison kind, Value lhs, Value rhs) override;
  Value toInteger(Value scalar) override;
  Value getSize(Value tensor, int64_t axis) override;
  void require(Value condition, llvm::StringRef message) override;

  Value toTensor(Value scalar, core::TensorType type) override;
  Value toScalar(Value tensor, DType dtype) override;
  Value recast(Value tensor, Type type) override;

  Value readArgument(Value argument, core::TensorType type) override;
  void writeArgument(Value argument, Value value, Values &results) override;
  Value loadState(core::StateOp state) override;
  void storeState(core::StateOp state, Value value) override {}

  ValueRange makeBranch(Value condition, mlir::TypeRange types, BodyBuilder ifTrue,
                        BodyBuilder ifFalse) override;
  ValueRange makeLoop(ValueRange initial, llvm::function_ref<Value(ValueRange)> goesOn,
                      BodyBuilder body) override;
  Operation *makeLiteral(mlir::ElementsAttr data, core::TensorType type) override;
  void finish(FuncOp function) override;

  Type getNamedType(llvm::StringRef kind, llvm::ArrayRef<Type> contained = {});
  /// Of an int, bool, float or str; a null attribute gives None.
  Value makeConstant(mlir::Attribute value);
  Value makeList(ValueRange items);
  Type getListType(mlir::TypeRange items);
  /// `name` lacks the `torch.`.
  Operation *makeOp(const llvm::Twine &name, ValueRange operands, mlir::TypeRange types);

  /// An ATen op with one result. An operand is a Value, or a number, sizes, a dtype or `nullptr`.
  template <typename... Operands>
  Value aten(const llvm::Twine &name, Type type, const Operands &...operands) {
    if (auto tensor = mlir::dyn_cast<core::TensorType>(type))
      type = convert(tensor);
    return makeOp("aten." + name, Values{spell(operands)...}, type)->getResult(0);
  }

  Value spell(Value value) { return value; }
  Value spell(SymInt value) { return evaluate(value); }
  Value spell(const Shape &sizes);
  Value spell(DType dtype);
  Value spell(std::nullptr_t) { return makeConstant({}); }
  Value spell(const char *text) { return makeConstant(builder.getStringAttr(text)); }
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Value spell(Number value) {
    if constexpr (std::is_same_v<Number, bool>)
      return makeConstant(builder.getBoolAttr(value));
    else if constexpr (std::is_floating_point_v<Number>)
      return makeConstant(builder.getF64FloatAttr(value));
    else
      return makeInteger(value);
  }

  /// False once the function may repeat an axis whose size is not known to be 1.
  bool hasStrictShapes = true;

private:
  /// Those of the current function, which are all at its start.
  llvm::DenseMap<mlir::Attribute, Value> constants;
  Operation *lastConstant = nullptr;
  std::unordered_map<SymInt, Value> declaredSymbols;
};

/// A `torch.constant` op for an int, bool, float or str; a null attribute gives None.
Value createConstant(mlir::OpBuilder &builder, mlir::Location location, mlir::Attribute value);

} // namespace rushlight::exporter
