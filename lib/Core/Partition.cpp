#include "rushlight/Core/CoreDialect.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

using namespace rushlight::core;

static void partitionForOneRank(mlir::ModuleOp module) {
  module.walk([](mlir::Operation *op) {
    op->removeDiscardableAttr(deviceAttrName);
    if (auto transfer = mlir::dyn_cast<TransferOp>(op)) {
      transfer.replaceAllUsesWith(transfer.getInput());
      transfer.erase();
    }
  });
}

std::unique_ptr<mlir::Pass> rushlight::core::createPartitionPass() {
  return makePass("rushlight-partition", "Put every device in one process", partitionForOneRank);
}
