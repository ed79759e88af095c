#pragma once

#include <cstdint>
#include <string_view>

namespace gpusim {

/// A position in PTX text. A token is a word, a directive, a string or one mark. An opcode with
/// its modifiers is one word.
class Lexer {
public:
  explicit Lexer(std::string_view text) : rest(text) { next(); }

  /// The current token, which is empty at the end.
  std::string_view peek() const { return token; }
  int getLine() const { return line; }

  std::string_view next();
  bool accept(std::string_view wanted);
  void expect(std::string_view wanted);
  uint64_t readInteger();

  void skipLine();
  void skipPast(std::string_view last);
  /// Skips from an opening brace past its partner.
  void skipBraces();

  [[noreturn]] void failToFind(std::string_view wanted) const;

private:
  void skipBlanks();
  size_t measureToken() const;

  std::string_view rest, token;
  int line = 1;
};

} // namespace gpusim
