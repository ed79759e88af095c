#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace rushlight {

inline std::string toString(std::string_view text) { return std::string(text); }
std::string toString(double value);

template <typename T>
  requires std::is_integral_v<T>
std::string toString(T value) {
  return std::to_string(value);
}

template <typename Range>
std::string join(const Range &items, std::string_view separator);

template <typename T>
std::string toString(const std::vector<T> &items) {
  return "[" + join(items, ", ") + "]";
}

template <typename Range>
std::string join(const Range &items, std::string_view separator) {
  std::string text;
  std::string_view before;
  for (const auto &item : items) {
    text.append(before).append(toString(item));
    before = separator;
  }
  return text;
}

std::string fillPlaceholders(std::string_view pattern, const std::vector<std::string> &values);

/// Replaces each `{}` with `toString` of the next value. Debian 12's libstdc++ has no <format>.
template <typename... Values>
std::string format(std::string_view pattern, const Values &...values) {
  return fillPlaceholders(pattern, {toString(values)...});
}

/// "1 input", "2 inputs".
std::string countOf(int64_t count, std::string_view noun);

} // namespace rushlight
