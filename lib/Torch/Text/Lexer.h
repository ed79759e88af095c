#pragma once

#include "rushlight/Support/Error.h"

#include <llvm/ADT/StringRef.h>

namespace rushlight::torch {

/// A fault at a place in the file's text, or in the file as a whole if the position is null.
struct TextError : Error {
  TextError(const char *position, const std::string &message)
      : Error(message), position(position) {}
  const char *position;
};

/// A word with its sigil (`%x`, `@f`, `#map`, `torch.aten.mm`, `1.5`), a string or punctuation.
/// Its text points into the file, and is empty at the end.
struct Token {
  llvm::StringRef text;
  bool startsLine = false;

  explicit operator bool() const { return !text.empty(); }
  bool is(llvm::StringRef spelling) const { return text == spelling; }
  bool isAnyOf(std::initializer_list<llvm::StringRef> spellings) const;
  bool hasSigil(char sigil) const { return text.size() > 1 && text.front() == sigil; }
  bool isIdentifier() const;
  bool opens() const { return text.size() == 1 && llvm::StringRef("([{").contains(text[0]); }
  bool closes() const { return text.size() == 1 && llvm::StringRef(")]}").contains(text[0]); }

  /// Whether an op cannot end with this token.
  bool expectsMore() const { return isAnyOf({",", ":", "=", "->", "attributes"}); }

  /// The text without the quotes that the generic form puts around an op's name.
  llvm::StringRef getUnquoted() const { return text.trim('"'); }
  bool namesModule() const;
  bool namesFunction() const;
  bool isVisibility() const { return isAnyOf({"private", "public", "nested"}); }
};

/// Splits text roughly as MLIR does, but accepts anything, prose too. Copy it to look ahead.
class Lexer {
public:
  explicit Lexer(llvm::StringRef text) : rest(text) {}

  Token next();
  Token peek() const { return Lexer(*this).next(); }

  /// Continues at an earlier or later place in the same text.
  void moveTo(const char *position) { rest = {position, size_t(rest.end() - position)}; }
  const char *getPosition() const { return rest.begin(); }

private:
  llvm::StringRef rest;
  bool atStart = true;
};

inline llvm::StringRef between(const char *begin, const char *end) {
  return {begin, size_t(end - begin)};
}

} // namespace rushlight::torch
