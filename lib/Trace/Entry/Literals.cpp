#include "Literals.h"

#include "Interpreter.h"

#include "rushlight/Core/Weights.h"
#include "rushlight/Torch/IREEDialects.h"
#include "rushlight/Torch/Reader.h"

#include <mlir/IR/DialectResourceBlobManager.h>

namespace rushlight::trace {

/// Larger data is referred to where it lies, not copied into a new attribute.
static constexpr size_t maxCopiedBytes = 4096;

DType convertDType(mlir::Type type) {
  if (std::optional<DType> dtype = type.isIndex() ? DType::I64 : torch::getDType(type))
    return *dtype;
  fail("the element type {} is not supported", print(type));
}

mlir::StringAttr getDeviceName(mlir::Attribute affinity) {
  if (auto device = mlir::dyn_cast_if_present<iree::DeviceAttr>(affinity))
    return device.getDevice().getAttr();
  return affinity ? mlir::StringAttr::get(affinity.getContext(), print(affinity)) : nullptr;
}

mlir::ElementsAttr Literals::getBytes(mlir::ElementsAttr data, llvm::ArrayRef<char> raw) {
  mlir::ElementsAttr &bytes = converted[data];
  if (bytes)
    return bytes;
  auto type = mlir::RankedTensorType::get({int64_t(raw.size())},
                                          mlir::IntegerType::get(data.getContext(), 8));
  if (auto resource = mlir::dyn_cast<mlir::DenseResourceElementsAttr>(data))
    return bytes = mlir::DenseResourceElementsAttr::get(type, resource.getRawHandle());
  if (raw.size() <= maxCopiedBytes || data.getElementType().isInteger(1))
    return bytes = mlir::DenseElementsAttr::getFromRawBuffer(type, raw);
  // The context owns both attributes, so the bytes outlive this reference to them.
  return bytes = mlir::DenseResourceElementsAttr::get(
             type, "literal", mlir::UnmanagedAsmResourceBlob::allocateWithAlign(raw, 1));
}

/// One byte for each bool, or for the one that a splat repeats.
static std::vector<char> unpackBools(mlir::DenseElementsAttr data) {
  if (data.isSplat())
    return {data.getSplatValue<bool>()};
  auto bools = data.getValues<bool>();
  return {bools.begin(), bools.end()};
}

/// Makes a tensor whose value is known at compile time, because traced programs compute sizes with
/// such tensors.
static Tensor makeScalar(uint64_t bits, DType dtype) {
  if (isFloat(dtype))
    return Tensor::fromFloat(decodeFloat(bits, dtype), dtype);
  bool isSigned = dtype != DType::U8 && dtype != DType::Bool;
  return Tensor::fromInteger(isSigned ? llvm::SignExtend64(bits, getByteSize(dtype) * 8) : bits,
                             dtype);
}

Tensor Literals::materialize(CoreGraph &graph, mlir::ElementsAttr data, const HostType &type) {
  Shape sizes(type.sizes.begin(), type.sizes.end());
  if (type.getElementCount() == 0)
    return Tensor::fromNode(graph.undefined(type.dtype, sizes));

  llvm::ArrayRef<char> raw;
  std::vector<char> bools;
  if (auto resource = mlir::dyn_cast<mlir::DenseResourceElementsAttr>(data))
    raw = resource.getData();
  else if (auto dense = mlir::dyn_cast<mlir::DenseIntOrFPElementsAttr>(data); !dense)
    fail("only dense data and resources are supported");
  else if (type.dtype == DType::Bool)
    raw = bools = unpackBools(dense);
  else
    raw = dense.getRawData();

  bool isSplat = int64_t(raw.size()) == getByteSize(type.dtype);
  if (!isSplat && int64_t(raw.size()) != type.getByteCount())
    fail("{} do not fit {}", countOf(raw.size(), "byte"), type);
  if (!isSplat || isComplex(type.dtype) || isMinifloat(type.dtype)) {
    Node literal = graph.record<core::LiteralOp>(
        graph.getType(type.dtype, isSplat ? Shape() : sizes), getBytes(data, raw));
    return Tensor::fromNode(graph.expand(literal, sizes));
  }
  uint64_t bits = 0;
  std::memcpy(&bits, raw.data(), raw.size());
  Tensor scalar = makeScalar(bits, type.dtype);
  return sizes.empty() ? scalar : Tensor::fromNode(graph.expand(scalar.read(), sizes));
}

/// A signless payload takes its sign from the Torch type of the result.
static DType getLiteralDType(Operation *op, mlir::Type elementType) {
  auto declared = op->getNumResults() == 1
                      ? mlir::dyn_cast<torch::TensorType>(op->getResult(0).getType())
                      : nullptr;
  bool isUnsigned = elementType.isSignlessInteger(8) &&
                    (declared ? declared.getDType() == DType::U8 : op->hasAttr(unsignedAttrName));
  return isUnsigned ? DType::U8 : convertDType(elementType);
}

bool isSignless(Operation *op, mlir::Type elementType) {
  return op->hasAttr(core::signlessAttrName) ||
         (elementType.isSignlessInteger(8) && !op->hasAttr(unsignedAttrName) &&
          llvm::none_of(op->getResultTypes(), llvm::IsaPred<torch::TensorType>));
}

Tensor evaluateLiteral(Interpreter &interpreter, Operation *op, mlir::Attribute data,
                       mlir::Type type) {
  auto tensor = mlir::dyn_cast<mlir::RankedTensorType>(type);
  if (!tensor || !tensor.hasStaticShape())
    fail("expected a tensor of static shape, got {}", print(type));
  HostType hostType{getLiteralDType(op, tensor.getElementType()), tensor.getShape().vec()};
  if (auto key = op->getAttrOfType<mlir::StringAttr>(torch::keyAttrName)) {
    auto scope = op->getAttrOfType<mlir::StringAttr>(torch::scopeAttrName);
    Tensor weight = interpreter.state.getWeight(scope ? scope.str() : "", key.str(), hostType,
                                                getDeviceName(op->getAttr(affinityAttrName)),
                                                isSignless(op, tensor.getElementType()));
    return op->hasAttr(unsignedAttrName) ? weight.to(DType::I8) : weight;
  }
  auto elements = mlir::dyn_cast<mlir::ElementsAttr>(data);
  if (!elements)
    fail("the value {} is not supported", print(data));
  return interpreter.moduleTrace.literals.materialize(interpreter.graph, elements, hostType);
}

} // namespace rushlight::trace
