#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>

using namespace rushlight::core;

/// Everything about a kernel but its name and locations. MLIR interns attributes and types, so
/// their addresses stand for them.
static std::vector<uintptr_t> getStructure(KernelOp kernel) {
  std::vector<uintptr_t> structure;
  auto add = [&](auto interned) { structure.push_back(uintptr_t(interned.getAsOpaquePointer())); };
  for (mlir::NamedAttribute attribute : kernel->getAttrDictionary())
    if (attribute.getName() != kernel.getSymNameAttrName())
      add(attribute.getValue());
  llvm::DenseMap<mlir::Value, uintptr_t> numbers;
  for (mlir::Region &body : kernel.getBodies()) {
    structure.push_back(body.front().getOperations().size());
    for (mlir::Operation &op : body.front()) {
      add(op.getName());
      add(op.getAttrDictionary());
      for (mlir::Value operand : op.getOperands())
        structure.push_back(numbers.lookup(operand));
      for (mlir::Value result : op.getResults()) {
        add(result.getType());
        numbers.try_emplace(result, numbers.size());
      }
    }
  }
  return structure;
}

static void shareKernels(mlir::ModuleOp module) {
  std::map<std::vector<uintptr_t>, mlir::StringAttr> names;
  llvm::DenseMap<mlir::StringAttr, mlir::StringAttr> renamed;
  for (KernelOp kernel : llvm::make_early_inc_range(module.getOps<KernelOp>())) {
    auto [entry, isFirst] = names.try_emplace(getStructure(kernel));
    if (isFirst)
      entry->second = mlir::StringAttr::get(
          module.getContext(), "rushlight." + kernel.getFormName() + llvm::Twine(names.size() - 1));
    renamed[kernel.getSymNameAttr()] = entry->second;
    if (isFirst)
      kernel.setSymNameAttr(entry->second);
    else
      kernel.erase();
  }
  module.walk([&](LaunchOp launch) {
    if (mlir::StringAttr name = renamed.lookup(launch.getKernelAttr().getAttr()))
      launch.setKernel(name);
  });
}

std::unique_ptr<mlir::Pass> rushlight::core::createShareKernelsPass() {
  return makePass("rushlight-share-kernels", "Keep one of each set of equal kernels", shareKernels);
}
