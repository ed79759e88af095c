/// Writes programs so that the tools of other MLIR releases read them too.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace rushlight::torch {

std::string printProgram(mlir::ModuleOp module, const mlir::OpPrintingFlags &flags = {});

/// With no `version`, it is the last format that stores the attributes of ops by name. Later ones
/// store them by position, which changes whenever an op gains one.
mlir::LogicalResult writeBytecode(mlir::ModuleOp module, llvm::raw_ostream &output,
                                  std::optional<int64_t> version);

} // namespace rushlight::torch
