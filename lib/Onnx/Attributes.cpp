#include "Attributes.h"

#include "rushlight/Torch/TorchDialect.h"

#include <mlir/AsmParser/AsmParser.h>
#include <mlir/IR/BuiltinDialect.h>
#include <mlir/IR/DialectResourceBlobManager.h>

namespace rushlight::onnx {

AttributeProto::AttributeType getKind(const AttributeProto &attribute) {
  const std::pair<bool, AttributeProto::AttributeType> kinds[] = {
      {attribute.type() != AttributeProto::UNDEFINED, attribute.type()},
      {attribute.has_f(), AttributeProto::FLOAT},
      {attribute.has_i(), AttributeProto::INT},
      {attribute.has_s(), AttributeProto::STRING},
      {attribute.has_t(), AttributeProto::TENSOR},
      {attribute.has_g(), AttributeProto::GRAPH},
      {!attribute.floats().empty(), AttributeProto::FLOATS},
      {!attribute.ints().empty(), AttributeProto::INTS},
      {!attribute.strings().empty(), AttributeProto::STRINGS}};
  for (auto [applies, kind] : kinds)
    if (applies)
      return kind;
  fail("its attribute '{}' has no type", getText(attribute.name()));
}

mlir::Type Converter::convertElementType(int code) {
  const ElementFormat &elements = getElementFormat(code);
  mlir::Type &type = elementTypes[&elements];
  if (!type)
    type = mlir::parseType(elements.spelling, builder.getContext());
  return type;
}

mlir::Type Converter::convertType(const TypeProto &type) {
  auto contain = [&](llvm::StringRef kind, const TypeProto &contained) {
    return torch::NamedType::get(builder.getContext(), kind, convertType(contained));
  };
  if (type.has_sequence_type())
    return contain("list", type.sequence_type().elem_type());
  if (type.has_optional_type())
    return contain("optional", type.optional_type().elem_type());
  if (!type.has_tensor_type() && type.value_case() != TypeProto::VALUE_NOT_SET)
    return torch::NamedType::get(builder.getContext(), "any");

  const TypeProto::Tensor &tensor = type.tensor_type();
  llvm::SmallVector<int64_t> sizes;
  // Some exporters write -1 for a dynamic size.
  for (const auto &size : tensor.shape().dim())
    sizes.push_back(size.has_dim_value() && size.dim_value() >= 0 ? size.dim_value()
                                                                  : torch::TensorType::unknownSize);
  return torch::TensorType::get(
      builder.getContext(), /*isValue=*/true,
      tensor.has_shape() ? std::optional(llvm::ArrayRef(sizes)) : std::nullopt,
      tensor.elem_type() == TensorProto::UNDEFINED ? nullptr
                                                   : convertElementType(tensor.elem_type()));
}

mlir::ElementsAttr Converter::convertTensor(const TensorProto &tensor) {
  int64_t count = countElements(tensor);
  auto type = mlir::RankedTensorType::get({tensor.dims().data(), size_t(tensor.dims_size())},
                                          convertElementType(tensor.data_type()));
  if (tensor.data_type() == TensorProto::STRING) {
    if (tensor.string_data_size() != count)
      fail("a tensor of {} holds {}", countOf(count, "string"), tensor.string_data_size());
    return mlir::DenseElementsAttr::get(type,
                                        llvm::to_vector_of<llvm::StringRef>(tensor.string_data()));
  }
  if (const std::string *key = findEntry(tensor, weightKeyEntry))
    return mlir::DenseResourceElementsAttr::get(
        type,
        mlir::DenseResourceElementsHandle::getManagerInterface(builder.getContext()).insert(*key));

  llvm::ArrayRef bytes(tensor.raw_data().data(), tensor.raw_data().size());
  if (HostType stored = getStoredType(tensor); stored.getByteCount() != bytes.size())
    fail("a tensor has {}, but {} needs {}", countOf(bytes.size(), "byte"), stored,
         stored.getByteCount());
  if (getElementFormat(tensor.data_type()).bits < 8)
    return mlir::DenseResourceElementsAttr::get(
        type, "packed", mlir::HeapAsmResourceBlob::allocateAndCopyWithAlign(bytes, /*align=*/8));
  if (tensor.data_type() == TensorProto::BOOL) {
    llvm::SmallVector<bool> bools(bytes.begin(), bytes.end());
    return mlir::DenseElementsAttr::get(type, llvm::ArrayRef(bools));
  }
  return mlir::DenseElementsAttr::getFromRawBuffer(type, bytes);
}

mlir::IntegerAttr Converter::convertInteger(int64_t value) {
  return builder.getIntegerAttr(builder.getIntegerType(64, /*isSigned=*/true), value);
}

mlir::Attribute Converter::convertAttribute(const AttributeProto &attribute) {
  auto convertAll = [&](const auto &items, auto convert) {
    llvm::SmallVector<mlir::Attribute> converted;
    for (const auto &item : items)
      converted.push_back(convert(item));
    return builder.getArrayAttr(converted);
  };
  switch (AttributeProto::AttributeType kind = getKind(attribute)) {
  case AttributeProto::FLOAT:
    return builder.getF32FloatAttr(attribute.f());
  case AttributeProto::INT:
    return convertInteger(attribute.i());
  case AttributeProto::STRING:
    return builder.getStringAttr(attribute.s());
  case AttributeProto::TENSOR:
    return convertTensor(attribute.t());
  case AttributeProto::TYPE_PROTO:
    return mlir::TypeAttr::get(convertType(attribute.tp()));
  case AttributeProto::FLOATS:
    return builder.getF32ArrayAttr({attribute.floats().data(), size_t(attribute.floats_size())});
  case AttributeProto::INTS:
    return convertAll(attribute.ints(), [&](int64_t value) { return convertInteger(value); });
  case AttributeProto::STRINGS:
    return builder.getStrArrayAttr(llvm::to_vector_of<llvm::StringRef>(attribute.strings()));
  case AttributeProto::TENSORS:
    return convertAll(attribute.tensors(),
                      [&](const TensorProto &tensor) { return convertTensor(tensor); });
  default:
    fail(ErrorKind::Unsupported, "its attribute '{}' is of the type {}, which is not supported",
         getText(attribute.name()), AttributeProto::AttributeType_Name(kind));
  }
}

} // namespace rushlight::onnx
