#pragma once

#include "Schema.h"

#include <mlir/IR/Builders.h>

namespace rushlight::onnx {

/// Where an attribute has none, as before IR version 2, it is that of the field that is set.
AttributeProto::AttributeType getKind(const AttributeProto &attribute);

/// Makes MLIR's types and attributes of ONNX's. It throws Error for those that are damaged.
class Converter {
public:
  explicit Converter(mlir::MLIRContext *context) : builder(context) {}

  /// A value of which nothing is known counts as a tensor.
  mlir::Type convertType(const TypeProto &type);
  /// Dense elements, or a resource: one with packed elements, or for a weight, its key and no data.
  mlir::ElementsAttr convertTensor(const TensorProto &tensor);
  /// Takes any kind but a graph.
  mlir::Attribute convertAttribute(const AttributeProto &attribute);
  mlir::IntegerAttr convertInteger(int64_t value);

private:
  mlir::Type convertElementType(int code);

  mlir::Builder builder;
  llvm::DenseMap<const ElementFormat *, mlir::Type> elementTypes;
};

} // namespace rushlight::onnx
