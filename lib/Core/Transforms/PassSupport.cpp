#include "rushlight/Core/PassSupport.h"

#include "rushlight/Core/CoreDialect.h"
#include "rushlight/Core/ErrorKinds.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>
#include <mutex>

using namespace rushlight;

/// The pass manager tells passes apart by TypeID, so each name needs its own.
static mlir::TypeID getTypeID(llvm::StringRef name) {
  static std::mutex mutex;
  static std::map<llvm::StringRef, mlir::SelfOwningTypeID> ids;
  std::lock_guard lock(mutex);
  return ids[name];
}

namespace {
class FunctionObjectPass : public mlir::OperationPass<mlir::ModuleOp> {
public:
  FunctionObjectPass(llvm::StringLiteral name, llvm::StringLiteral description,
                     std::function<void(mlir::ModuleOp)> transform,
                     void (*insertDialects)(mlir::DialectRegistry &))
      : OperationPass(::getTypeID(name)), name(name), description(description),
        transform(std::move(transform)), insertDialects(insertDialects) {}

  llvm::StringRef getName() const override { return name; }
  llvm::StringRef getArgument() const override { return name; }
  llvm::StringRef getDescription() const override { return description; }

  void getDependentDialects(mlir::DialectRegistry &registry) const override {
    registry.insert<core::CoreDialect, mlir::func::FuncDialect>();
    if (insertDialects)
      insertDialects(registry);
  }

private:
  void runOnOperation() override {
    try {
      transform(getOperation());
    } catch (const std::exception &error) {
      emitCaught(getOperation().getLoc(), error);
      signalPassFailure();
    }
  }

  std::unique_ptr<Pass> clonePass() const override {
    return std::make_unique<FunctionObjectPass>(name, description, transform, insertDialects);
  }

  llvm::StringLiteral name, description;
  std::function<void(mlir::ModuleOp)> transform;
  void (*insertDialects)(mlir::DialectRegistry &);
};
} // namespace

std::unique_ptr<mlir::Pass> core::makePass(llvm::StringLiteral name,
                                           llvm::StringLiteral description,
                                           std::function<void(mlir::ModuleOp)> transform,
                                           void (*insertDialects)(mlir::DialectRegistry &)) {
  return std::make_unique<FunctionObjectPass>(name, description, std::move(transform),
                                              insertDialects);
}

std::string core::describe(mlir::Location location) {
  auto position = location->findInstanceOf<mlir::FileLineColLoc>();
  if (!position)
    return {};
  // An ONNX file has no lines, but its nodes have names.
  if (position.getLine() == 0) {
    auto node = location->findInstanceOf<mlir::NameLoc>();
    return position.getFilename().str() + (node && node.getChildLoc() == position
                                               ? format(": node '{}'", node.getName().str())
                                               : "");
  }
  return format("{}:{}:{}", position.getFilename().str(), position.getLine(), position.getColumn());
}

core::MessageAttr core::placeMessage(MessageAttr message, mlir::Location location) {
  std::string place = describe(location);
  std::string prefix = place.empty() ? "error: " : place + ": error: ";
  return MessageAttr::get(message.getContext(), prefix + message.getPattern().str(),
                          message.getValues());
}
