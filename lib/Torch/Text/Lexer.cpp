#include "Lexer.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

using llvm::StringRef;

namespace rushlight::torch {

bool Token::isAnyOf(std::initializer_list<StringRef> spellings) const {
  return llvm::is_contained(spellings, text);
}

bool Token::isIdentifier() const {
  return !text.empty() && (llvm::isAlpha(text.front()) || text.front() == '_');
}

bool Token::namesModule() const {
  return Token{getUnquoted()}.isAnyOf({"module", "builtin.module"});
}

bool Token::namesFunction() const {
  return Token{getUnquoted()}.isAnyOf({"func", "func.func", "builtin.func", "util.func"});
}

static bool isWordCharacter(char c) { return llvm::isAlnum(c) || c == '_' || c == '.' || c == '$'; }

/// A string that is never closed ends with its line.
static size_t findStringEnd(StringRef text, size_t quote) {
  for (size_t i = quote + 1; i < text.size(); ++i) {
    if (text[i] == '"')
      return i + 1;
    if (text[i] == '\n')
      return i;
    if (text[i] == '\\' && i + 1 < text.size() && text[i + 1] != '\n')
      ++i;
  }
  return text.size();
}

static size_t measureToken(StringRef text) {
  char first = text.front();
  if (first == '"' || text.starts_with("@\""))
    return findStringEnd(text, text.find('"'));
  if (text.starts_with("{-#") || text.starts_with("#-}"))
    return 3;
  if (text.starts_with("->"))
    return 2;
  bool allowsDash = first == '%' || first == '#' || first == '!' || first == '^';
  if (!allowsDash && first != '@' && !isWordCharacter(first))
    return 1;
  size_t size = 1;
  while (size < text.size() && (isWordCharacter(text[size]) ||
                                (allowsDash && text[size] == '-' && text.substr(size, 2) != "->")))
    ++size;
  return size;
}

Token Lexer::next() {
  Token token{.startsLine = std::exchange(atStart, false)};
  while (!rest.empty()) {
    char c = rest.front();
    if (c == ' ' || c == '\t' || c == '\n') {
      token.startsLine |= c == '\n';
      rest = rest.drop_front();
    } else if (rest.starts_with("//")) {
      rest = rest.substr(rest.find('\n'));
    } else {
      break;
    }
  }
  token.text = rest.take_front(rest.empty() ? 0 : measureToken(rest));
  rest = rest.drop_front(token.text.size());
  return token;
}

} // namespace rushlight::torch
