/// A gather from a quantised weight, as an embedding is, computes just the rows that it takes. So
/// nothing of the weight is read at load time, and its file stays mapped.
#include "ExpansionTree.h"
#include "UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Expansion.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

using namespace rushlight;
using namespace rushlight::core;

static void gatherQuantized(mlir::Block &body) {
  llvm::DenseSet<mlir::Value> constants = findConstantValues(body),
                              loadTimeValues = findLoadTimeValues(body);
  for (GatherOp gather : llvm::to_vector(body.getOps<GatherOp>())) {
    mlir::Value table = gather.getInput();
    if (!constants.contains(table) || loadTimeValues.contains(skipViews(table)))
      continue;
    ExpansionTree expansion(table, loadTimeValues);
    if (!expansion.hasSteps() || expansion.getIntegerBytes() == 0 ||
        !expansion.readsOnly(loadTimeValues))
      continue;
    mlir::ImplicitLocOpBuilder builder(gather.getLoc(), gather);
    gather.getInputMutable().set(expansion.rebuild(builder, /*keepsRounding=*/true));
  }
  dropDeadOps(body);
}

std::unique_ptr<mlir::Pass> core::createGatherQuantizedPass() {
  return makePass("rushlight-gather-quantized",
                  "Expand only the gathered rows of quantised weights", [](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      gatherQuantized(function.front());
                  });
}
