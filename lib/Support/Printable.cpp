#include "rushlight/Support/Printable.h"

#include <array>
#include <bit>
#include <cstdint>

/// The bytes of the character that `text` starts with, or 0 if that is not printable.
static size_t measurePrintable(std::string_view text) {
  auto first = uint8_t(text.front());
  if (first < 0x80)
    return first >= ' ' && first != 0x7f;
  size_t length = std::countl_one(first);
  if (length < 2 || length > 4 || length > text.size())
    return 0;
  char32_t code = first & (0x7f >> length);
  for (uint8_t next : text.substr(1, length - 1)) {
    if (next >> 6 != 2)
      return 0;
    code = code << 6 | (next & 0x3f);
  }
  // Below these lie a second set of control characters, and encodings that are too long.
  constexpr std::array<char32_t, 3> least = {0xa0, 0x800, 0x10000};
  bool isCharacter = code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) && code >> 1 != 0x7fff;
  return isCharacter && code >= least[length - 2] ? length : 0;
}

static std::string escape(std::string_view text, bool keepsLineEnds) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string printable;
  while (!text.empty()) {
    size_t length = keepsLineEnds && text.front() == '\n' ? 1 : measurePrintable(text);
    if (length > 0)
      printable += text.substr(0, length);
    else
      printable += {'\\', digits[uint8_t(text.front()) >> 4], digits[text.front() & 15]};
    text.remove_prefix(length > 0 ? length : 1);
  }
  return printable;
}

std::string rushlight::makePrintable(std::string_view text) { return escape(text, false); }

std::string rushlight::makeLinesPrintable(std::string_view text) { return escape(text, true); }
