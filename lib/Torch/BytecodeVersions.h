/// The dialects' encodings in bytecode change from one MLIR to the next. These let ours read those
/// of others.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>
#include <mlir/IR/AsmState.h>

namespace rushlight::torch {

/// MLIR 24 gives `builtin` and `func` a version, which ours would refuse. Version 1 only appends an
/// attribute to modules and functions, so this removes the mark, without moving a byte. Any other
/// version stays, to be refused.
void removeDialectVersions(llvm::MutableArrayRef<char> bytecode);

/// Reads the affine maps and small float types that MLIR 24 encodes, and ours wrote as text.
void addNewBuiltinReaders(mlir::BytecodeReaderConfig &config);

/// Calls `read` while ops take their attributes as the producer of `bytecode` lays them out.
mlir::LogicalResult withOpLayoutsOf(llvm::StringRef bytecode, mlir::MLIRContext &context,
                                    llvm::function_ref<mlir::LogicalResult()> read);

} // namespace rushlight::torch
