#include "ShareFunctions.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>

using namespace rushlight;
using mlir::func::FuncOp;
using Equivalence = mlir::OperationEquivalence;

static size_t hashBody(FuncOp function) {
  llvm::hash_code hash = mlir::hash_value(function.getFunctionType());
  function.getBody().walk([&](mlir::Operation *op) {
    hash = llvm::hash_combine(hash, op->getName(), op->hashProperties());
  });
  return hash;
}

static void replace(FuncOp copy, FuncOp original) {
  auto kernel = copy->getParentOfType<mlir::ModuleOp>();
  kernel.walk([&](mlir::func::CallOp call) {
    if (call.getCallee() == copy.getName())
      call.setCallee(original.getName());
  });
  if (kernel.lookupSymbol(original.getName()))
    return copy.erase();
  original.setPublic();
  copy.eraseBody();
  copy.setName(original.getName());
}

void codegen::shareFunctions(llvm::ArrayRef<mlir::ModuleOp> kernels) {
  std::multimap<size_t, FuncOp> originals;
  for (mlir::ModuleOp kernel : kernels)
    for (FuncOp function : llvm::to_vector(kernel.getOps<FuncOp>())) {
      if (function.isPublic() || function.isExternal())
        continue;
      size_t hash = hashBody(function);
      auto [first, last] = originals.equal_range(hash);
      auto found = std::find_if(first, last, [&](auto &entry) {
        return Equivalence::isRegionEquivalentTo(&entry.second.getBody(), &function.getBody(),
                                                 Equivalence::IgnoreLocations);
      });
      if (found == last)
        originals.emplace(hash, function);
      else
        replace(function, found->second);
    }
}
