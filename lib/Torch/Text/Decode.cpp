#include "Decode.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

using llvm::StringRef;

namespace rushlight::torch {

/// Which byte of each pair is the high one, if the bytes are UTF-16.
static std::optional<size_t> detectUTF16(StringRef bytes) {
  if (bytes.size() < 4)
    return std::nullopt;
  if (bytes.starts_with("\xff\xfe") || (bytes[0] && !bytes[1] && bytes[2] && !bytes[3]))
    return 1;
  if (bytes.starts_with("\xfe\xff") || (!bytes[0] && bytes[1] && !bytes[2] && bytes[3]))
    return 0;
  return std::nullopt;
}

/// Unlike LLVM's converter this accepts a file that is cut off inside a character. Surrogates,
/// which only prose holds, are encoded one by one.
static std::string convertUTF16(StringRef bytes, size_t high) {
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    unsigned unit = uint8_t(bytes[i + high]) << 8 | uint8_t(bytes[i + 1 - high]);
    if (unit < 0x80)
      text += char(unit);
    else if (unit < 0x800)
      text += {char(0xc0 | unit >> 6), char(0x80 | (unit & 0x3f))};
    else
      text +=
          {char(0xe0 | unit >> 12), char(0x80 | (unit >> 6 & 0x3f)), char(0x80 | (unit & 0x3f))};
  }
  return text;
}

static bool isPlain(char c) { return llvm::isPrint(c) || c == '\n' || c == '\t'; }

/// Consumes one character or escape sequence that is not plain, and returns what stands for it.
static StringRef consumeOddity(StringRef &text, bool followsASCII) {
  static constexpr std::pair<StringRef, StringRef> replacements[] = {
      {"\r\r\n", "\n"},      {"\r\n", "\n"},        {"\r", "\n"},          {"\f", " "},
      {"\xc2\xa0", " "},     {"\xe2\x80\x82", " "}, {"\xe2\x80\x83", " "}, {"\xe2\x80\x87", " "},
      {"\xe2\x80\x89", " "}, {"\xe2\x80\xaf", " "}, {"\xe3\x80\x80", " "}, {"\xe2\x80\x8b", ""},
      {"\xef\xbb\xbf", ""},  {"\x1b(B", ""}};
  for (auto [from, to] : replacements)
    if (text.consume_front(from))
      return to;
  if (followsASCII && text.consume_front("\xa0")) // The non-breaking space of Latin-1.
    return " ";
  if (text.consume_front("\x1b[")) {
    text = text.ltrim("0123456789;:?");
    text = text.substr(!text.empty() && llvm::isAlpha(text.front()));
    return "";
  }
  StringRef byte = text.take_front();
  text = text.drop_front();
  return byte;
}

std::unique_ptr<llvm::MemoryBuffer> decodeText(std::unique_ptr<llvm::MemoryBuffer> file) {
  StringRef rest = file->getBuffer();
  std::string converted;
  if (std::optional<size_t> high = detectUTF16(rest))
    rest = converted = convertUTF16(rest, *high);
  else if (llvm::all_of(rest, isPlain))
    return file;

  std::string text;
  text.reserve(rest.size());
  while (!rest.empty()) {
    StringRef plain = rest.take_while(isPlain);
    text += plain;
    rest = rest.drop_front(plain.size());
    if (!rest.empty())
      text += consumeOddity(rest, text.empty() || llvm::isASCII(text.back()));
  }
  return llvm::MemoryBuffer::getMemBufferCopy(text, file->getBufferIdentifier());
}

} // namespace rushlight::torch
