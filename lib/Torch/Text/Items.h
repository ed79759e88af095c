#pragma once

#include <llvm/ADT/StringRef.h>

#include <vector>

namespace rushlight::torch {

/// A piece of MLIR that stands at the top level of a file.
struct Item {
  enum class Kind { Module, Function, OtherOp, Alias, Resources };

  Kind kind;
  llvm::StringRef text;
  /// Whether its brackets close. If not, its text ends where prose or the end of the file begins.
  bool isClosed = true;
  bool hasBody = false;
  /// Whether it holds an ellipsis or a line that cannot be MLIR.
  bool hasProse = false;
  /// Whether a sentence or a diagnostic leads into it.
  bool isQuoted = false;

  bool isOp() const { return kind != Kind::Alias && kind != Kind::Resources; }
};

/// Items with only spaces and comments between them.
using Passage = std::vector<Item>;

/// Finds whatever looks like MLIR in a file that may also hold titles, transcripts and prose.
std::vector<Passage> findPassages(llvm::StringRef file);

} // namespace rushlight::torch
