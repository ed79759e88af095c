#include "WeightKeys.h"

#include "rushlight/Torch/Annotations.h"
#include "rushlight/Torch/IREEDialects.h"
#include "rushlight/Torch/Reader.h"

#include <llvm/Support/CheckedArithmetic.h>
#include <mlir/IR/BuiltinDialect.h>
#include <mlir/IR/DialectResourceBlobManager.h>

#include <map>

using mlir::Operation;

namespace rushlight::torch {

llvm::StringRef getPayloadName(Operation *op) {
  if (auto named = mlir::dyn_cast<OperatorOp>(op); named && named.getName() == "onnx.Constant")
    return onnxValueAttrName;
  return op->getAttr("value") ? "value" : "initial_value";
}

mlir::Attribute getPayload(Operation *op) { return op->getAttr(getPayloadName(op)); }

static void setKey(Operation *op, const llvm::Twine &key) {
  if (!op->hasAttr(keyAttrName))
    op->setAttr(keyAttrName, mlir::StringAttr::get(op->getContext(), key));
}

static void setParameterKey(Operation *op, iree::ParameterAttr parameter) {
  setKey(op, parameter.getKey());
  if (!parameter.getScope().empty())
    op->setAttr(scopeAttrName, mlir::StringAttr::get(op->getContext(), parameter.getScope()));
}

bool isElided(Operation *op) {
  auto resource = mlir::dyn_cast_if_present<mlir::DenseResourceElementsAttr>(getPayload(op));
  return resource && resource.getRawHandle().getKey() == "__elided__";
}

static Operation *findProducerBehindCasts(mlir::Value value) {
  Operation *op = value.getDefiningOp();
  while (mlir::isa_and_present<DerefineOp, TensorStaticInfoCastOp>(op))
    op = op->getOperand(0).getDefiningOp();
  return op;
}

/// A tensor that several slots hold takes the first of their paths.
static void assignSlotPaths(NnModuleOp root) {
  llvm::SmallVector<std::pair<Operation *, std::string>> pending = {{root, ""}};
  llvm::SmallPtrSet<Operation *, 16> visited;
  while (!pending.empty()) {
    auto [op, path] = pending.pop_back_val();
    if (!op || !visited.insert(op).second)
      continue;
    if (isElided(op))
      setKey(op, path);
    auto object = mlir::dyn_cast<NnModuleOp>(op);
    if (!object)
      continue;
    std::string prefix = object == root ? "" : path + ".";
    for (Operation &member : llvm::reverse(*object.getBody()))
      if (auto slot = mlir::dyn_cast<SlotOp>(member))
        pending.emplace_back(findProducerBehindCasts(slot.getValue()),
                             prefix + slot.getName().str());
  }
}

static mlir::LogicalResult checkSize(Operation *op, mlir::DenseResourceElementsAttr resource) {
  std::optional<DType> dtype = getDType(resource.getElementType());
  // ONNX counts single 4-bit floats, where PyTorch counts pairs.
  if (!dtype || (dtype == DType::F4E2M1FNx2 && mlir::isa<OperatorOp>(op)))
    return mlir::success();
  std::optional<int64_t> needed = getByteSize(*dtype);
  for (int64_t size : resource.getType().getShape())
    needed = needed && size >= 0 ? llvm::checkedMul(*needed, size) : std::nullopt;
  int64_t held = resource.getData().size();
  if (needed == held)
    return mlir::success();
  return mlir::emitError(op->getLoc())
         << "resource '" << resource.getRawHandle().getKey() << "' holds " << held
         << " bytes, which does not fit " << resource.getType();
}

mlir::LogicalResult assignWeightKeys(mlir::ModuleOp module) {
  assignSlotPaths(findRootObject(module));
  int64_t elidedCount = 0;
  mlir::WalkResult result = module.walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    mlir::Attribute payload = getPayload(op);
    if (auto parameter = mlir::dyn_cast_if_present<iree::ParameterAttr>(payload))
      setParameterKey(op, parameter);
    auto resource = mlir::dyn_cast_if_present<mlir::DenseResourceElementsAttr>(payload);
    if (!resource)
      return mlir::WalkResult::advance();
    if (resource.getRawHandle().getBlob())
      return mlir::WalkResult(checkSize(op, resource));
    if (isElided(op))
      setKey(op, "elided." + std::to_string(elidedCount++));
    else
      setKey(op, resource.getRawHandle().getKey());
    return mlir::WalkResult::advance();
  });
  return mlir::failure(result.wasInterrupted());
}

void spellOutWeightKeys(mlir::ModuleOp module) {
  using Handle = mlir::DenseResourceElementsHandle;
  std::map<llvm::StringRef, Handle> handles;
  module.walk([&](Operation *op) {
    auto key = op->getAttrOfType<mlir::StringAttr>(keyAttrName);
    auto resource = mlir::dyn_cast_if_present<mlir::DenseResourceElementsAttr>(getPayload(op));
    if (key && isElided(op)) {
      if (!handles.contains(key))
        handles.emplace(key, Handle::getManagerInterface(op->getContext()).insert(key.getValue()));
      resource = mlir::DenseResourceElementsAttr::get(resource.getType(), handles.at(key));
      op->setAttr(getPayloadName(op), resource);
    }
    // The attribute stays where another resource already has the key for its name.
    if (key && resource && resource.getRawHandle().getKey() == key.getValue())
      op->removeAttr(keyAttrName);
    else if (key && !resource && getPayload(op))
      for (llvm::StringRef name : {keyAttrName, scopeAttrName})
        op->removeAttr(name);
  });
}

} // namespace rushlight::torch
