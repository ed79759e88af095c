#include "HexBools.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/MathExtras.h>

using llvm::StringRef;

namespace rushlight::torch {

namespace {
struct HexBools {
  std::string bytes;
  llvm::SmallVector<uint64_t> sizes;
  uint64_t count = 1;
  /// Just after the closing `>`.
  const char *end = nullptr;
};
} // namespace

/// Reads `<"0x..."> : tensor<2x3xi1>`.
static std::optional<HexBools> readHexBools(Lexer lexer) {
  if (!lexer.next().is("<"))
    return std::nullopt;
  Token data = lexer.next();
  if (!data.text.starts_with("\"0x") || !lexer.next().is(">"))
    return std::nullopt;
  HexBools literal{.end = lexer.getPosition()};
  if (!lexer.next().is(":") || !lexer.next().is("tensor") || !lexer.next().is("<"))
    return std::nullopt;
  StringRef shape = lexer.next().text;
  if (!shape.consume_back("xi1") ||
      !llvm::tryGetFromHex(data.getUnquoted().drop_front(2), literal.bytes))
    return std::nullopt;
  for (StringRef size : llvm::split(shape, 'x')) {
    if (size.getAsInteger(10, literal.sizes.emplace_back()))
      return std::nullopt;
    literal.count = llvm::SaturatingMultiply(literal.count, literal.sizes.back());
  }
  return literal;
}

std::optional<std::string> consumeBoolBytes(Lexer &lexer) {
  std::optional<HexBools> literal = readHexBools(lexer);
  if (!literal || literal->count < 2 || literal->bytes.size() != literal->count)
    return std::nullopt;
  std::vector<uint8_t> bits(llvm::divideCeil(literal->count, 8));
  for (auto [index, byte] : llvm::enumerate(literal->bytes))
    bits[index / 8] |= (byte != 0) << index % 8;
  lexer.moveTo(literal->end);
  return "<\"0x" + llvm::toHex(bits) + "\">";
}

static void appendList(std::string &text, llvm::ArrayRef<uint64_t> sizes, StringRef bits,
                       uint64_t &index) {
  if (sizes.empty()) {
    text += bits[index / 8] >> index % 8 & 1 ? "true" : "false";
    ++index;
    return;
  }
  text += '[';
  for (uint64_t item = 0; item < sizes.front(); ++item) {
    text += item > 0 ? ", " : "";
    appendList(text, sizes.drop_front(), bits, index);
  }
  text += ']';
}

std::string spellOutBools(std::string printed) {
  constexpr StringRef keyword = "dense", start = "dense<\"0x";
  StringRef whole = printed;
  std::string text;
  const char *copied = whole.begin();
  for (size_t at = 0; (at = whole.find(start, at)) != StringRef::npos;) {
    at += keyword.size();
    std::optional<HexBools> literal = readHexBools(Lexer(whole.substr(at)));
    if (!literal || literal->bytes.size() != llvm::divideCeil(literal->count, 8))
      continue;
    text += between(copied, whole.begin() + at + 1);
    uint64_t index = 0;
    appendList(text, literal->sizes, literal->bytes, index);
    copied = literal->end - 1;
  }
  if (text.empty())
    return printed;
  return text += between(copied, whole.end());
}

} // namespace rushlight::torch
