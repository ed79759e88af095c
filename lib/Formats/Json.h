#pragma once

#include "rushlight/Formats/InputFile.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace rushlight {

inline bool isNestedDeeperThan(const nlohmann::json &value, int depth) {
  auto isTooDeep = [&](const nlohmann::json &item) { return isNestedDeeperThan(item, depth - 1); };
  return value.is_structured() &&
         (depth == 0 || std::any_of(value.begin(), value.end(), isTooDeep));
}

/// Parses a part of `file`. Throws Error, or the library's own exception.
inline nlohmann::json parseJson(const InputFile &file, std::string_view text) {
  // The library copies and prints by recursion, though it parses without. Its callback could
  // watch the depth, but takes quadratic time on an object of many objects.
  constexpr int maxDepth = 500;
  nlohmann::json value = nlohmann::json::parse(text);
  if (isNestedDeeperThan(value, maxDepth))
    file.reject("its JSON is nested more than {} deep", maxDepth);
  return value;
}

} // namespace rushlight
