#pragma once

#include "Items.h"

#include <llvm/ADT/ArrayRef.h>

namespace rushlight::torch {

/// Text for MLIR's parser, made of pieces of a file, that knows where each piece came from.
class ParserInput {
public:
  /// Appends `text`, which stands for what is at `origin` in the file.
  void append(llvm::StringRef text, const char *origin);

  const std::string &getText() const { return text; }

  /// The place in the file for a place in `getText()`.
  const char *getOrigin(const char *position) const;

private:
  struct Piece {
    size_t offset;
    const char *origin;
  };

  std::string text;
  std::vector<Piece> pieces;
};

/// Joins the items of a program. Spellings that MLIR has dropped become today's, and locations
/// whose alias is not defined become unknown. Throws a TextError if nesting is too deep for the
/// parser.
ParserInput respell(llvm::ArrayRef<Item> items);

} // namespace rushlight::torch
