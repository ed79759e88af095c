#pragma once

#include <llvm/Support/SourceMgr.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OwningOpRef.h>

namespace rushlight::torch {

/// A string on each literal, global or constant whose data is not in the file: the key of its data.
inline constexpr llvm::StringLiteral keyAttrName = "rushlight.key";

/// A string beside the key of a named parameter that has a scope.
inline constexpr llvm::StringLiteral scopeAttrName = "rushlight.scope";

/// A unit attribute on a salvaged module, and on each function in it whose text is incomplete. Such
/// a function ends in `torch.cut_off`, which is located where the file ends. A function that is
/// called but was lost altogether holds nothing else.
inline constexpr llvm::StringLiteral cutOffAttrName = "rushlight.cut_off";

struct ReadOptions {
  /// Keeps what is whole in a file that is cut off, which is otherwise an error.
  bool salvage = false;
  /// Records the names of results, for `getResultName`.
  bool keepResultNames = false;
  /// Which program of a log to read, from 1. With 0 it is the first in the Torch dialect, and a
  /// remark says so if there are several.
  int moduleNumber = 0;
  /// Receives the line at which a salvaged file is cut off.
  unsigned *cutOffLine = nullptr;
};

/// Adds the dialects that exported programs use.
void registerInputDialects(mlir::DialectRegistry &registry);

/// Reads a program as people post it, and adds its text to `sources` for diagnostics to quote.
/// In:    Bytecode, or text of any era with anything around it. Use a new context for each program,
///        because a context renames resources that it has seen before.
/// Out:   A verified module in today's spelling, whose functions, calls and returns are those of
///        the `func` dialect. An op read from text is located at its line and column in the file,
///        or at `fused[that position, the text's own loc(...)]`.
/// Fails: With an MLIR diagnostic and a null result.
mlir::OwningOpRef<mlir::ModuleOp> readProgram(std::unique_ptr<llvm::MemoryBuffer> file,
                                              llvm::SourceMgr &sources, mlir::MLIRContext &context,
                                              ReadOptions options = {});

/// The name by which the text uses a result: `%4257`, or `%5#1` in a group of several. Empty unless
/// it was read with `keepResultNames`. Bytecode has the names that it would be printed with.
llvm::StringRef getResultName(mlir::OpResult result);

/// The value of a literal, a constant or a global, if it has one.
mlir::Attribute getPayload(mlir::Operation *op);
bool isElided(mlir::Operation *op);

/// Removes the attributes above. Elided literals become `dense_resource<key>`, so keep their keys.
void removeReaderAttributes(mlir::ModuleOp module);

/// The op that gives a value another type hint.
mlir::Operation *createCast(mlir::OpBuilder &builder, mlir::Location location, mlir::Value value,
                            mlir::Type type);

/// For a program that is lowered past the Torch dialect, what it is and what to do. Otherwise
/// empty.
std::string explainLoweredText(llvm::StringRef text);

} // namespace rushlight::torch
