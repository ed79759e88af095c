/// Moves the data of weights into the text, and out of it.
#include "rushlight/Core/Weights.h"
#include "Common/Resources.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Export/Export.h"
#include "rushlight/Support/Format.h"
#include "rushlight/Torch/Annotations.h"
#include "rushlight/Torch/Reader.h"
#include "rushlight/Torch/TorchDialect.h"

#include "llvm/ADT/StringSet.h"

using namespace rushlight;
using namespace rushlight::exporter;
using mlir::Operation;

static WeightSpec getSpec(core::WeightOp op) {
  HostType type{op.getType().getDType()};
  for (SymInt size : op.getType().getSizes())
    type.sizes.push_back(size.getConstantTerm());
  return {.scope = op.getScope().str(),
          .key = op.getKey().str(),
          .type = type,
          .location = core::describe(op.getLoc()),
          .isSignless = op->hasAttr(core::signlessAttrName)};
}

static std::string identifyWeight(const WeightSpec &weight) {
  return format("{}::{}: {}", weight.scope, weight.key, weight.type);
}

std::vector<WeightSpec> exporter::listWeights(mlir::ModuleOp module) {
  std::vector<WeightSpec> weights;
  llvm::StringSet<> listed;
  module.walk([&](core::WeightOp op) {
    if (listed.insert(identifyWeight(getSpec(op))).second)
      weights.push_back(getSpec(op));
  });
  return weights;
}

void exporter::embedWeights(mlir::ModuleOp module, const WeightSource &source) {
  Resources resources(module.getContext());
  llvm::StringMap<mlir::ElementsAttr> embedded;
  module.walk([&](core::WeightOp op) {
    mlir::OpBuilder builder(op);
    WeightSpec weight = getSpec(op);
    mlir::ElementsAttr &data = embedded[identifyWeight(weight)];
    if (!data)
      data = resources.hold(
          mlir::RankedTensorType::get({weight.type.getByteCount()}, builder.getI8Type()),
          weight.key, source(weight));
    op.replaceAllUsesWith(
        core::LiteralOp::create(builder, op.getLoc(), op.getType(), data).getResult());
    op.erase();
  });
}

/// The dotted path of the first slot that holds a value, or the empty string.
static std::string findSlotPath(mlir::Value value) {
  torch::SlotOp first;
  for (Operation *user : value.getUsers())
    if (auto slot = mlir::dyn_cast<torch::SlotOp>(user))
      first = slot; // Uses are listed from the last to the first.
  if (!first)
    return {};
  std::string owner = findSlotPath(first->getParentOp()->getResult(0));
  return (owner.empty() ? "" : owner + ".") + first.getName().str();
}

/// Nothing if the data is one repeated value, or has no dtype.
static std::optional<HostTensor> copyData(Operation *op, mlir::ElementsAttr data) {
  std::optional<DType> dtype = torch::getDType(data.getElementType());
  auto resource = mlir::dyn_cast<mlir::DenseResourceElementsAttr>(data);
  auto dense = mlir::dyn_cast<mlir::DenseIntOrFPElementsAttr>(data);
  if (!dtype || data.getNumElements() < 2 || !mlir::isa<mlir::TensorType>(data.getType()) ||
      (!resource && (!dense || dense.isSplat())))
    return std::nullopt;
  for (mlir::Type result : op->getResultTypes())
    if (auto declared = mlir::dyn_cast<torch::TensorType>(result);
        declared && dtype == DType::I8 && declared.getDType() == DType::U8)
      dtype = DType::U8;
  auto tensor = HostTensor::allocate({*dtype, data.getShapedType().getShape().vec()});
  if (dense && dtype == DType::Bool)
    llvm::copy(dense.getValues<bool>(), tensor.getElements<bool>());
  else
    llvm::copy(dense ? dense.getRawData() : resource.getData(), tensor.getElements<char>());
  return tensor;
}

/// ONNX counts single 4-bit floats, so they have no dtype here.
static bool isOnnxWeight(mlir::ElementsAttr data) {
  return data.getNumElements() > torch::maxKnownOnnxElements &&
         !mlir::isa<mlir::Float4E2M1FNType>(data.getElementType());
}

/// Data in a function is fresh each time its op runs, whereas a weight would remember writes.
static void copyOnEachRun(torch::NonValueTensorLiteralOp literal, DType dtype) {
  mlir::OpBuilder builder(literal);
  auto type = torch::TensorType::get(builder.getContext(), /*isValue=*/true,
                                     literal.getValue().getShapedType().getShape(),
                                     torch::getElementType(builder.getContext(), dtype));
  mlir::Location place = literal.getLoc();
  mlir::Value value = torch::ValueTensorLiteralOp::create(builder, place, type, literal.getValue());
  value = torch::CopyToNonValueTensorOp::create(builder, place, torch::toggleValueSemantics(type),
                                                value);
  if (value.getType() != literal.getType())
    value = torch::TensorStaticInfoCastOp::create(builder, place, literal.getType(), value);
  literal.replaceAllUsesWith(value);
  literal.erase();
}

std::vector<EmbeddedWeight> exporter::externalizeLiterals(mlir::ModuleOp module) {
  llvm::StringSet<> keys;
  module.walk([&](Operation *op) {
    if (auto key = op->getAttrOfType<mlir::StringAttr>(torch::keyAttrName))
      keys.insert(key);
  });
  Resources resources(module.getContext());
  llvm::DenseMap<std::pair<mlir::Attribute, mlir::Type>, mlir::Attribute> moved;
  std::vector<EmbeddedWeight> weights;
  module.walk([&](Operation *op) {
    llvm::StringRef name = torch::getPayloadName(op);
    auto data = op->getAttrOfType<mlir::ElementsAttr>(name);
    if (data && name == torch::onnxValueAttrName && !isOnnxWeight(data))
      return;
    std::optional<HostTensor> tensor =
        data && !op->hasAttr(torch::keyAttrName) ? copyData(op, data) : std::nullopt;
    if (!tensor)
      return;
    // Outside functions, two literals with equal data are two tensors, and either may be written.
    bool isInFunction = op->getParentOfType<mlir::func::FuncOp>();
    mlir::Attribute own;
    mlir::Attribute &reference = isInFunction ? moved[{data, op->getResult(0).getType()}] : own;
    if (!reference) {
      std::string stem = op->getNumResults() ? findSlotPath(op->getResult(0)) : "";
      if (auto resource = mlir::dyn_cast<mlir::DenseResourceElementsAttr>(data);
          resource && stem.empty())
        stem = resource.getRawHandle().getKey();
      std::string key = stem.empty() ? format("literal.{}", weights.size()) : stem;
      while (!keys.insert(key).second)
        key += "_";
      weights.push_back(EmbeddedWeight::inMemory("", key, *tensor));
      reference = resources.refer(data.getShapedType(), key);
    }
    op->setAttr(name, reference);
    if (auto literal = mlir::dyn_cast<torch::NonValueTensorLiteralOp>(op); literal && isInFunction)
      copyOnEachRun(literal, tensor->type.dtype);
  });
  return weights;
}
