#pragma once

#include <llvm/Support/MemoryBuffer.h>
#include <mlir/IR/Block.h>

namespace rushlight::torch {

/// Reads MLIR bytecode into `block`, unverified.
mlir::LogicalResult readBytecode(const llvm::MemoryBuffer &file, mlir::Block &block,
                                 mlir::MLIRContext &context);

} // namespace rushlight::torch
