/// What StableHLO and TOSA share. Rushlight links neither dialect: it makes their ops by name, and
/// they print in MLIR's generic form, which changes least from release to release.
#pragma once

#include "Lowering.h"

namespace rushlight::exporter {

/// Stands in for a dialect, and takes any op. A subclass gives `getDialectNamespace`.
class ForeignDialect : public mlir::Dialect {
protected:
  ForeignDialect(llvm::StringRef name, mlir::MLIRContext *context, mlir::TypeID id)
      : Dialect(name, context, id) {
    allowUnknownOperations();
    allowUnknownTypes();
  }
};

/// Everything is a builtin tensor: a Python number has rank 0, and the new value of a written
/// argument is a further result. Nothing lasts from call to call.
class ForeignLowering : public Lowering {
public:
  /// `title` names the dialect in messages, and `dialect` is its namespace.
  ForeignLowering(mlir::ModuleOp module, bool appendsWeights, llvm::StringRef title,
                  llvm::StringRef dialect)
      : Lowering(module, appendsWeights), title(title), dialect(dialect) {}

protected:
  using Attributes = llvm::ArrayRef<mlir::NamedAttribute>;

  Type convert(core::TensorType type) override;
  /// Integers have no sign, except that u8 is `ui8`.
  Type getElementType(DType dtype) override;
  Type getScalarType(DType dtype) override;
  Type getReferenceType(core::TensorType type) override { return convert(type); }

  Value toTensor(Value scalar, core::TensorType) override { return scalar; }
  Value toScalar(Value tensor, DType) override { return tensor; }

  Value readArgument(Value argument, core::TensorType) override { return argument; }
  void writeArgument(Value, Value value, Values &results) override { results.push_back(value); }
  /// Refuses the state, that of the random numbers included.
  Value loadState(core::StateOp state) override;
  void storeState(core::StateOp, Value) override {}
  /// Merges the equal ops of each block.
  void finish(FuncOp function) override;

  /// `name` lacks the dialect's prefix. The regions are empty.
  Operation *emitOp(llvm::StringRef name, mlir::TypeRange types, ValueRange operands,
                    Attributes attributes = {}, unsigned regionCount = 0);
  Value emit(llvm::StringRef name, Type type, ValueRange operands, Attributes attributes = {}) {
    return emitOp(name, type, operands, attributes)->getResult(0);
  }
  /// The dialect's attribute that is spelled so, as in `dot<...>` or `precision HIGH`.
  mlir::Attribute spellAttribute(llvm::StringRef text);

private:
  llvm::StringRef title, dialect;
};

} // namespace rushlight::exporter
