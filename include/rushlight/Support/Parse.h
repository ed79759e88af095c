#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace rushlight {

/// The number that all of `text` spells, if `T` can hold it. An integer may be given a base.
template <typename T, typename... Base>
std::optional<T> parseNumber(std::string_view text, Base... base) {
  T value;
  auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

/// Drops `prefix` from `text` if it is there.
inline bool consumePrefix(std::string_view &text, std::string_view prefix) {
  bool isThere = text.starts_with(prefix);
  text.remove_prefix(isThere ? prefix.size() : 0);
  return isThere;
}

} // namespace rushlight
