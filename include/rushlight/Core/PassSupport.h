#pragma once

#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

#include <functional>

namespace rushlight::core {

/// Makes a module pass of a function, which may throw Error. `name` is its flag in rushlight-opt.
/// `insertDialects` names the dialects, other than `core`, that it creates ops of.
std::unique_ptr<mlir::Pass> makePass(llvm::StringLiteral name, llvm::StringLiteral description,
                                     std::function<void(mlir::ModuleOp)> transform,
                                     void (*insertDialects)(mlir::DialectRegistry &) = nullptr);

/// `file:line:column` of the first position in `location`, or the empty string.
std::string describe(mlir::Location location);

/// The message as a whole diagnostic, starting with its place.
MessageAttr placeMessage(MessageAttr message, mlir::Location location);

} // namespace rushlight::core
