#include "Decode.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>

using llvm::StringRef;

namespace rushlight::torch {

static bool isPlain(char c) { return llvm::isPrint(c) || c == '\n' || c == '\t'; }

/// Consumes one character or escape sequence that is not plain, and returns what stands for it.
static StringRef consumeSpecial(StringRef &text) {
  static constexpr std::pair<StringRef, StringRef> replacements[] = {
      // Line ends, and the form feed.
      {"\r\r\n", "\n"},
      {"\r\n", "\n"},
      {"\r", "\n"},
      {"\f", " "},
      // The non-breaking space, and spaces of other widths.
      {"\u00a0", " "},
      {"\u2002", " "},
      {"\u2003", " "},
      {"\u2007", " "},
      {"\u2009", " "},
      {"\u202f", " "},
      {"\u3000", " "},
      // The zero-width space, the byte-order mark, and a terminal's reset of its character set.
      {"\u200b", ""},
      {"\ufeff", ""},
      {"\x1b(B", ""}};
  for (auto [from, to] : replacements)
    if (text.consume_front(from))
      return to;
  // A terminal's control sequence, such as a colour, is numbers and then a letter.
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
  if (llvm::ArrayRef bytes(rest.data(), rest.size()); llvm::hasUTF16ByteOrderMark(bytes)) {
    // A file that is cut off may end in half a code unit.
    if (!llvm::convertUTF16ToUTF8String(bytes.drop_back(bytes.size() % 2), converted))
      return nullptr;
    rest = converted;
  } else if (llvm::all_of(rest, isPlain)) {
    return file;
  }

  std::string text;
  text.reserve(rest.size());
  while (!rest.empty()) {
    StringRef plain = rest.take_while(isPlain);
    text += plain;
    rest = rest.drop_front(plain.size());
    if (!rest.empty())
      text += consumeSpecial(rest);
  }
  return llvm::MemoryBuffer::getMemBufferCopy(text, file->getBufferIdentifier());
}

} // namespace rushlight::torch
