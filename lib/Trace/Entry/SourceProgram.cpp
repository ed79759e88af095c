#include "SourceProgram.h"

#include "rushlight/Session/DefaultFunction.h"
#include "rushlight/Torch/IREEDialects.h"
#include "rushlight/Torch/Reader.h"

namespace rushlight::trace {

llvm::StringRef getClassName(mlir::Type type) {
  auto named = mlir::dyn_cast<torch::NamedType>(type);
  return named ? named.getClassName() : "";
}

unsigned getLine(Operation *op) {
  auto position = op->getLoc()->findInstanceOf<mlir::FileLineColLoc>();
  return position ? position.getLine() : 0;
}

SourceProgram::SourceProgram(mlir::ModuleOp module)
    : module(module), root(torch::findRootObject(module)) {
  for (auto [position, op] : llvm::enumerate(*module.getBody())) {
    positions[&op] = position;
    if (auto name = op.getAttrOfType<mlir::StringAttr>(mlir::SymbolTable::getSymbolAttrName()))
      symbols[name] = &op;
    if (mlir::isa<torch::GlobalSlotModuleInitializerOp, iree::InitializerOp>(op))
      initializers.push_back(&op);
  }
  findObjectPaths();
}

/// An object that several slots hold takes the first of their paths.
void SourceProgram::findObjectPaths() {
  std::vector<std::pair<torch::NnModuleOp, std::string>> pending = {{root, ""}};
  while (!pending.empty()) {
    auto [object, path] = std::move(pending.back());
    pending.pop_back();
    if (!object || !objectPaths.try_emplace(object, path).second)
      continue;
    for (Operation &member : llvm::reverse(*object.getBody()))
      if (auto slot = mlir::dyn_cast<torch::SlotOp>(member))
        pending.emplace_back(slot.getValue().getDefiningOp<torch::NnModuleOp>(),
                             (object == root ? "" : path + ".") + slot.getName().str());
  }
}

torch::NnModuleOp SourceProgram::findInstance(llvm::StringRef className) const {
  for (Operation *op : llvm::make_first_range(objectPaths))
    if (auto object = mlir::cast<torch::NnModuleOp>(op); object.getClassName() == className)
      return object;
  return {};
}

FuncOp SourceProgram::findFunction(llvm::StringRef name) const {
  return mlir::dyn_cast_if_present<FuncOp>(findSymbol(name));
}

FuncOp SourceProgram::findMethod(llvm::StringRef className, llvm::StringRef name) const {
  if (auto type = mlir::dyn_cast_if_present<torch::ClassTypeOp>(findSymbol(className)))
    for (auto method : type.getOps<torch::MethodOp>())
      if (method.getName() == name)
        return findFunction(method.getFunction());
  // The importer names methods this way, which is all there is to go by once classes are cut off.
  return findFunction((className + "." + name).str());
}

FuncOp SourceProgram::findCallee(Operation *op) const {
  if (auto call = mlir::dyn_cast<mlir::func::CallOp>(op))
    return findFunction(call.getCallee());
  if (auto address = mlir::dyn_cast<mlir::func::ConstantOp>(op))
    return findFunction(address.getValue());
  if (auto call = mlir::dyn_cast<torch::PrimCallMethodOp>(op))
    return findMethod(getClassName(call.getReceiver().getType()), call.getName());
  return {};
}

std::vector<FuncOp> SourceProgram::findUncalledFunctions() const {
  mlir::ModuleOp program = module;
  llvm::DenseSet<Operation *> called;
  program.walk([&](Operation *op) { called.insert(findCallee(op)); });
  std::vector<FuncOp> functions;
  for (FuncOp function : program.getOps<FuncOp>())
    if (!function.isExternal() && (function.isPublic() || !called.contains(function)))
      functions.push_back(function);
  return functions;
}

std::vector<std::string> SourceProgram::listChoices() const {
  std::vector<std::string> names;
  for (FuncOp function : findUncalledFunctions())
    if (!function->hasAttr(torch::cutOffAttrName))
      names.push_back(function.getName().str());
  return names;
}

std::optional<Entry> SourceProgram::findDefaultEntry() const {
  std::vector<std::string> names;
  std::vector<FuncOp> functions;
  auto offer = [&](llvm::StringRef name, FuncOp function) {
    names.push_back(name.str());
    functions.push_back(function);
  };
  // Of its methods, a module offers the one that PyTorch calls.
  if (torch::NnModuleOp object = root)
    if (FuncOp method = findMethod(object.getClassName(), "forward"))
      offer("forward", method);
  for (FuncOp function : mlir::ModuleOp(module).getOps<FuncOp>())
    if (function.isPublic())
      offer(function.getName(), function);
  std::optional<size_t> chosen = findDefaultFunction(names);
  return chosen ? std::optional(Entry{names[*chosen], functions[*chosen]}) : std::nullopt;
}

std::vector<Entry> SourceProgram::listPublicEntries() const {
  std::vector<Entry> entries;
  if (torch::NnModuleOp object = root) {
    if (auto type =
            mlir::dyn_cast_if_present<torch::ClassTypeOp>(findSymbol(object.getClassName())))
      for (auto method : type.getOps<torch::MethodOp>())
        if (FuncOp function = findFunction(method.getFunction());
            function && !method.getIsPrivate())
          entries.push_back({method.getName().str(), function});
    return entries;
  }
  for (FuncOp function : mlir::ModuleOp(module).getOps<FuncOp>())
    if (function.isPublic() && !function.isExternal() && !function->hasAttr(torch::cutOffAttrName))
      entries.push_back({function.getName().str(), function});
  return entries;
}

Entry SourceProgram::selectEntry(const std::string &name) const {
  if (name.empty()) {
    if (std::optional<Entry> entry = findDefaultEntry())
      return *entry;
    failToFindFunction(std::nullopt, listChoices());
  }
  FuncOp function = findFunction(name);
  if (torch::NnModuleOp object = root; object && !function)
    function = findMethod(object.getClassName(), name);
  if (!function)
    failToFindFunction(name, listChoices());
  return {name, function};
}

} // namespace rushlight::trace
