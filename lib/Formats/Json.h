#pragma once

#include "rushlight/Formats/InputFile.h"

#include <nlohmann/json.hpp>

namespace rushlight {

/// Parses a part of `file`. The library copies and prints values by recursion, so deep nesting is
/// refused first. Throws Error, or the library's own exception.
inline nlohmann::json parseJson(const InputFile &file, std::string_view text) {
  constexpr int maxDepth = 500;
  int64_t depth = 0;
  bool isInString = false;
  for (size_t at = 0; at < text.size(); ++at) {
    char letter = text[at];
    isInString ^= letter == '"';
    if (isInString)
      at += letter == '\\';
    else
      depth += (letter == '[' || letter == '{') - (letter == ']' || letter == '}');
    if (depth > maxDepth)
      file.reject("its JSON is nested more than {} deep", maxDepth);
  }
  return nlohmann::json::parse(text);
}

} // namespace rushlight
