#include "Ptx/Lexer.h"

#include "Refusal.h"

#include <algorithm>
#include <charconv>

using namespace gpusim;

static bool isInWord(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '$' || c == '%';
}

void Lexer::skipBlanks() {
  while (!rest.empty()) {
    size_t length = 1;
    if (rest[0] == '\n') {
      ++line;
    } else if (rest.starts_with("//")) {
      length = std::min(rest.find('\n'), rest.size());
    } else if (rest.starts_with("/*")) {
      length = std::min(rest.find("*/"), rest.size() - 2) + 2;
      line += std::ranges::count(rest.substr(0, length), '\n');
    } else if (rest[0] != ' ' && rest[0] != '\t' && rest[0] != '\r') {
      return;
    }
    rest.remove_prefix(length);
  }
}

size_t Lexer::measureToken() const {
  if (rest.empty())
    return 0;
  if (rest[0] == '"')
    return std::min(rest.find('"', 1), rest.size() - 1) + 1;
  bool isDirective = rest[0] == '.';
  size_t length = 1;
  if (!isDirective && !isInWord(rest[0]))
    return length;
  while (length < rest.size()) {
    if (isInWord(rest[length]) || (rest[length] == '.' && !isDirective))
      ++length;
    else if (rest.substr(length).starts_with("::"))
      length += 2;
    else
      break;
  }
  return length;
}

std::string_view Lexer::next() {
  std::string_view previous = token;
  skipBlanks();
  token = rest.substr(0, measureToken());
  rest.remove_prefix(token.size());
  return previous;
}

bool Lexer::accept(std::string_view wanted) {
  if (token != wanted)
    return false;
  next();
  return true;
}

void Lexer::expect(std::string_view wanted) {
  if (!accept(wanted))
    failToFind(fmt::format("'{}'", wanted));
}

uint64_t Lexer::readInteger() {
  bool isNegative = accept("-");
  std::string_view digits = token;
  if (digits.ends_with('U'))
    digits.remove_suffix(1);
  int base = digits.starts_with('0') ? 8 : 10;
  if (digits.starts_with("0x") || digits.starts_with("0X") || digits.starts_with("0b")) {
    base = digits[1] == 'b' ? 2 : 16;
    digits.remove_prefix(2);
  }
  uint64_t value = 0;
  auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end())
    failToFind("an integer");
  next();
  return isNegative ? -value : value;
}

void Lexer::skipLine() {
  for (int first = line; line == first && !token.empty();)
    next();
}

void Lexer::skipPast(std::string_view last) {
  while (token != last && !token.empty())
    next();
  expect(last);
}

void Lexer::skipBraces() {
  expect("{");
  for (int depth = 1; depth > 0; next()) {
    if (token.empty())
      failToFind("'}'");
    depth += (token[0] == '{') - (token[0] == '}');
  }
}

void Lexer::failToFind(std::string_view wanted) const {
  refuse(CUDA_ERROR_INVALID_PTX, "line {}: expected {}, but found '{}'", line, wanted, token);
}
