#include "Normalize.h"

#include "rushlight/Torch/IREEDialects.h"
#include "rushlight/Torch/Reader.h"

#include <mlir/IR/Builders.h>
#include <mlir/IR/Verifier.h>

using mlir::LogicalResult;
using mlir::ModuleOp;
using mlir::OpBuilder;
using mlir::Operation;
using mlir::Type;
using mlir::Value;
namespace func = mlir::func;

namespace rushlight::torch {

// Until the verifier has run, any attribute or region may be missing.

static void rename(Operation *op, llvm::StringRef name) {
  mlir::NamedAttrList attributes(op->getAttrDictionary());
  attributes.erase("tied_operands");
  attributes.erase("inlining_policy");
  OpBuilder builder(op);
  mlir::OperationState state(op->getLoc(), name, op->getOperands(), op->getResultTypes(),
                             attributes.getAttrs());
  for (mlir::Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  op->replaceAllUsesWith(builder.create(state));
  op->erase();
}

static void useFuncDialect(Operation *op) {
  if (mlir::isa<iree::FuncOp>(op))
    rename(op, func::FuncOp::getOperationName());
  else if (mlir::isa<iree::CallOp>(op))
    rename(op, func::CallOp::getOperationName());
  else if (mlir::isa<iree::ReturnOp>(op) && !mlir::isa<iree::InitializerOp>(op->getParentOp()))
    rename(op, func::ReturnOp::getOperationName());
  else if (mlir::isa<iree::InitializerOp>(op))
    op->removeAttr("function_type");
  else if (auto function = mlir::dyn_cast<func::FuncOp>(op);
           function && !function.getFunctionTypeAttr()) // It was `type` until March 2022.
    function.setFunctionTypeAttr(mlir::dyn_cast_if_present<mlir::TypeAttr>(op->removeAttr("type")));
}

static mlir::FunctionType getSignature(func::FuncOp function) {
  mlir::TypeAttr type = function ? function.getFunctionTypeAttr() : nullptr;
  return type ? mlir::dyn_cast<mlir::FunctionType>(type.getValue()) : nullptr;
}

//===--- Files that are cut off ---------------------------------------------------------------===//

static void markIfCutOff(func::FuncOp function) {
  if (function.empty() || function.back().empty() || !mlir::isa<CutOffOp>(function.back().back()))
    return;
  Operation *end = &function.back().back();
  if (mlir::isa_and_present<func::ReturnOp, CutOffOp>(end->getPrevNode()))
    end->erase(); // Only the closing brace was lost.
  if (mlir::isa<CutOffOp>(function.back().back()))
    function->setAttr(cutOffAttrName, mlir::UnitAttr::get(function.getContext()));
}

static void addLostFunction(Operation *user, mlir::FlatSymbolRefAttr name, Type type,
                            mlir::SymbolTable &symbols) {
  auto signature = mlir::dyn_cast<mlir::FunctionType>(type);
  if (!name || !signature || symbols.lookup(name.getAttr()))
    return;
  auto function = func::FuncOp::create(user->getLoc(), name.getValue(), signature);
  function.setPrivate();
  OpBuilder builder = OpBuilder::atBlockEnd(function.addEntryBlock());
  CutOffOp::create(builder, user->getLoc());
  symbols.insert(function);
}

static void addLostFunctions(ModuleOp module, mlir::SymbolTable &symbols) {
  module.walk([&](Operation *op) {
    if (auto call = mlir::dyn_cast<func::CallOp>(op))
      addLostFunction(op, call.getCalleeAttr(), call.getCalleeType(), symbols);
    else if (auto constant = mlir::dyn_cast<func::ConstantOp>(op); constant && op->getNumResults())
      addLostFunction(op, constant.getValueAttr(), constant.getType(), symbols);
  });
}

/// A file that is cut off may have lost its root object, which comes last. The signs are that the
/// last object left is of a class that others hold, or that several objects have no holder. The
/// objects are then dropped, as one would be mistaken for the root and give weights the wrong keys.
static void dropRootlessObjects(ModuleOp module) {
  NnModuleOp last = findRootObject(module);
  if (!last)
    return;
  mlir::WalkResult isHeld = module.walk([&](Operation *op) {
    auto attribute = mlir::dyn_cast<AttrOp>(op);
    bool holds = attribute
                     ? attribute.getType() == last.getType()
                     : mlir::isa<PrimGetAttrOp>(op) && op->getResult(0).getType() == last.getType();
    return holds ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
  });
  auto objects = llvm::to_vector(module.getOps<NnModuleOp>());
  if (!isHeld.wasInterrupted() &&
      llvm::count_if(objects, [](NnModuleOp object) { return object->use_empty(); }) == 1)
    return;
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*module.getBody())))
    if (!mlir::isa<mlir::SymbolOpInterface>(op) && op.getNumResults() > 0 && op.use_empty())
      op.erase();
}

//===--- Type hints that disagree -------------------------------------------------------------===//

static bool areDifferentHints(Type a, Type b) {
  return a != b && mlir::isa<TensorType, NamedType>(a) && mlir::isa<TensorType, NamedType>(b);
}

Operation *createCast(OpBuilder &builder, mlir::Location location, Value value, Type type) {
  if (mlir::isa<TensorType>(value.getType()) && mlir::isa<TensorType>(type))
    return TensorStaticInfoCastOp::create(builder, location, type, value);
  return DerefineOp::create(builder, location, type, value);
}

static void castOperands(Operation *op, mlir::TypeRange types) {
  OpBuilder builder(op);
  for (auto [operand, type] : llvm::zip(op->getOpOperands(), types))
    if (areDifferentHints(operand.get().getType(), type))
      operand.set(createCast(builder, op->getLoc(), operand.get(), type)->getResult(0));
}

static void castResults(Operation *op, mlir::TypeRange types) {
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfter(op);
  for (auto [result, type] : llvm::zip(op->getResults(), types)) {
    if (!areDifferentHints(result.getType(), type))
      continue;
    Operation *cast = createCast(builder, op->getLoc(), result, result.getType());
    result.replaceAllUsesExcept(cast->getResult(0), cast);
    result.setType(type);
  }
}

/// The `func` dialect demands equal types across calls and returns, which PyTorch does not.
static void bridgeHints(Operation *op, mlir::SymbolTable &symbols) {
  if (mlir::isa<func::ReturnOp>(op)) {
    if (auto signature = getSignature(mlir::dyn_cast<func::FuncOp>(op->getParentOp())))
      castOperands(op, signature.getResults());
  } else if (auto call = mlir::dyn_cast<func::CallOp>(op); call && call.getCalleeAttr()) {
    if (auto signature = getSignature(symbols.lookup<func::FuncOp>(call.getCallee()))) {
      castOperands(op, signature.getInputs());
      castResults(op, signature.getResults());
    }
  }
}

//===--- After verification -------------------------------------------------------------------===//

/// The verifier must assume that an unregistered op, as every ATen op is, could be a terminator.
static LogicalResult checkTerminators(func::FuncOp function) {
  for (mlir::Block &block : function)
    if (!block.back().isRegistered() &&
        mlir::isa_and_present<TorchDialect>(block.back().getDialect()))
      return mlir::emitError(block.back().getLoc())
             << "function '" << function.getName() << "' ends here without a 'return'";
  return mlir::success();
}

static InitializeGlobalSlotsOp getOrAddSlotInitializer(ModuleOp module, mlir::Location location) {
  auto existing = module.getOps<GlobalSlotModuleInitializerOp>();
  if (!existing.empty())
    return mlir::cast<InitializeGlobalSlotsOp>((*existing.begin()).getInitializer().front().back());
  OpBuilder builder = OpBuilder::atBlockBegin(module.getBody());
  builder.createBlock(&GlobalSlotModuleInitializerOp::create(builder, location).getInitializer());
  return InitializeGlobalSlotsOp::create(builder, location, builder.getArrayAttr({}),
                                         mlir::ValueRange());
}

LogicalResult mergeSlotInitializers(ModuleOp module) {
  for (GlobalSlotOp slot : llvm::make_early_inc_range(module.getOps<GlobalSlotOp>())) {
    if (slot->getNumRegions() == 0)
      continue;
    mlir::Block &block = slot->getRegion(0).front();
    auto init = mlir::dyn_cast<GlobalSlotInitOp>(block.back());
    if (!init || block.getNumArguments() > 0)
      return slot.emitOpError(
          "needs a region without arguments that ends in 'torch.global_slot.init'");

    InitializeGlobalSlotsOp all = getOrAddSlotInitializer(module, slot.getLoc());
    auto names = llvm::to_vector(all.getSlotSymNames());
    names.push_back(mlir::FlatSymbolRefAttr::get(slot.getSymNameAttr()));
    all.setSlotSymNamesAttr(mlir::ArrayAttr::get(module.getContext(), names));
    all.getInitialValuesMutable().append(init.getInitialValue());
    init.erase();
    all->getBlock()->getOperations().splice(all->getIterator(), block.getOperations());

    OpBuilder builder(slot);
    GlobalSlotOp::create(builder, slot.getLoc(), slot.getSymNameAttr(), slot.getSymVisibilityAttr(),
                         slot.getTypeBoundAttr(), /*oldInitializerCount=*/0);
    slot.erase();
  }
  return mlir::success();
}

LogicalResult normalizeAndVerify(ModuleOp module) {
  bool isCutOff = module->hasAttr(cutOffAttrName);
  module.walk(useFuncDialect);
  mlir::SymbolTable symbols(module);
  if (isCutOff)
    addLostFunctions(module, symbols);
  llvm::for_each(module.getOps<func::FuncOp>(), markIfCutOff);
  module.walk([&](Operation *op) { bridgeHints(op, symbols); });

  if (failed(mlir::verify(module)))
    return mlir::failure();
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (failed(checkTerminators(function)))
      return mlir::failure();
  if (isCutOff)
    dropRootlessObjects(module);
  return mlir::success();
}

} // namespace rushlight::torch
