#include "SourceOps.h"

#include "rushlight/Core/PassSupport.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Torch/TorchDialect.h"

using namespace rushlight;

/// The context owns the name, and the mark prints as the location that it wraps.
static void markSourceOp(mlir::Operation *op) {
  auto wrapper = mlir::dyn_cast<torch::OperatorOp>(op);
  llvm::StringRef name = wrapper ? wrapper.getName() : op->getName().getStringRef();
  name.consume_front("torch.");
  const char *kept = mlir::StringAttr::get(op->getContext(), name).data();
  op->setLoc(mlir::OpaqueLoc::get(reinterpret_cast<uintptr_t>(kept),
                                  mlir::TypeID::get<const char *>(), op->getLoc()));
}

std::unique_ptr<mlir::Pass> exporter::createMarkSourceOpsPass() {
  return core::makePass("rushlight-mark-source-ops", "Note each op's name in its location",
                        [](mlir::ModuleOp module) {
                          for (auto function : module.getOps<mlir::func::FuncOp>())
                            function.getBody().walk(markSourceOp);
                        });
}

void exporter::refuse(mlir::Operation *primitive, std::string_view cause) {
  // A pass reports its failure at the module.
  primitive->getParentOfType<mlir::ModuleOp>()->setLoc(primitive->getLoc());
  refuse(primitive->getLoc(), cause);
}

void exporter::refuse(mlir::Location location, std::string_view cause) {
  auto mark = location->findInstanceOf<mlir::OpaqueLoc>();
  if (!mark)
    fail(ErrorKind::Unsupported, "{}", cause);
  fail(ErrorKind::Unsupported, "{}: {}", mlir::OpaqueLoc::getUnderlyingLocation<const char *>(mark),
       cause);
}
