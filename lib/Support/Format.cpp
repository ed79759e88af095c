#include "rushlight/Support/Format.h"

using namespace rushlight;

std::string rushlight::fillPlaceholders(std::string_view pattern,
                                        const std::vector<std::string> &values) {
  std::string text;
  for (const std::string &value : values) {
    size_t hole = pattern.find("{}");
    if (hole == std::string_view::npos)
      break;
    text.append(pattern.substr(0, hole)).append(value);
    pattern.remove_prefix(hole + 2);
  }
  return text.append(pattern);
}

std::string rushlight::countOf(int64_t count, std::string_view noun) {
  return format("{} {}{}", count, noun, count == 1 ? "" : "s");
}
