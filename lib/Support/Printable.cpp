#include "rushlight/Support/Printable.h"

#include "rushlight/Support/Format.h"

#include <locale>

using namespace rushlight;

/// Leaves out the control characters, and the code points that XML forbids.
static bool isPrintable(char32_t code) {
  bool isControl = code < 0x20 || (code >= 0x7f && code < 0xa0);
  bool isSurrogate = code >= 0xd800 && code <= 0xdfff;
  return !isControl && !isSurrogate && code != 0xfffe && code != 0xffff;
}

/// The bytes of the character that `text` starts with, or 0 if that is not printable UTF-8.
static size_t measurePrintable(std::string_view text) {
  using Decoder = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  static const auto &decoder = std::use_facet<Decoder>(std::locale::classic());
  const auto *begin = reinterpret_cast<const char8_t *>(text.data());
  const char8_t *next = begin;
  char32_t code = 0, *written = nullptr;
  std::mbstate_t state{};
  decoder.in(state, begin, begin + text.size(), next, &code, &code + 1, written);
  return isPrintable(code) ? next - begin : 0;
}

/// fmt's `{:?}` would also escape quotes, backslashes, and the joiners and spaces of many scripts.
static std::string escape(std::string_view text, bool keepsLineEnds) {
  std::string printable;
  while (!text.empty()) {
    size_t length = keepsLineEnds && text.front() == '\n' ? 1 : measurePrintable(text);
    if (length > 0)
      printable += text.substr(0, length);
    else
      printable += format("\\{:02X}", uint8_t(text.front()));
    text.remove_prefix(length > 0 ? length : 1);
  }
  return printable;
}

std::string rushlight::makePrintable(std::string_view text) { return escape(text, false); }

std::string rushlight::makeLinesPrintable(std::string_view text) { return escape(text, true); }
