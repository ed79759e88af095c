#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

using namespace rushlight;
using namespace rushlight::core;

/// Calls `visit` on every index expression of the kernel, and stores what it returns.
template <typename Visit>
static void updateExpressions(KernelOp kernel, Visit visit) {
  for (mlir::Operation &op : kernel.getBodies()[0].front()) {
    if (auto load = mlir::dyn_cast<LoadOp>(op))
      load.setPosition(visit(load.getPosition()));
    else if (auto store = mlir::dyn_cast<StoreOp>(op))
      store.setPosition(visit(store.getPosition()));
    else if (auto size = mlir::dyn_cast<SizeOp>(op))
      size.setValue(visit(size.getValue()));
  }
}

static SymInt replace(SymInt expression, llvm::ArrayRef<SymInt> from, llvm::ArrayRef<SymInt> to) {
  return expression.substitute([&](SymInt symbol) {
    const SymInt *found = llvm::find(from, symbol);
    return found == from.end() ? symbol : to[found - from.begin()];
  });
}

/// Returns the extents that remain.
static Shape mergeAxes(KernelOp kernel, llvm::StringRef prefix, Shape extents) {
  for (size_t axis = extents.size(); axis-- > 1;) {
    Shape variables = getVariables(prefix, extents);
    Shape pair = {variables[axis - 1], variables[axis]};
    Shape joined = {0, pair[0] * extents[axis] + pair[1]};
    bool canMerge = true;
    updateExpressions(kernel, [&](SymInt expression) {
      canMerge = canMerge && replace(expression, pair, joined) == expression;
      return expression;
    });
    if (!canMerge)
      continue;
    extents[axis] = extents[axis - 1] * extents[axis];
    extents.erase(extents.begin() + axis - 1);
    Shape merged = getVariables(prefix, extents);
    merged.insert(merged.begin() + axis - 1, 0);
    updateExpressions(kernel,
                      [&](SymInt expression) { return replace(expression, variables, merged); });
  }
  return extents;
}

std::unique_ptr<mlir::Pass> core::createMergeAxesPass() {
  return makePass("rushlight-merge-axes", "Merge the axes that a loop kernel treats as one",
                  [](mlir::ModuleOp module) {
                    for (KernelOp kernel : module.getOps<KernelOp>()) {
                      if (kernel.getForm() != KernelForm::Loop)
                        continue;
                      kernel.setParallel(mergeAxes(kernel, "i", kernel.getParallel()));
                      kernel.setInner(mergeAxes(kernel, "r", kernel.getInner()));
                    }
                  });
}
