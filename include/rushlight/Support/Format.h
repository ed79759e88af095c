/// Text is formatted by fmt, as Debian 12's libstdc++ has no <format>.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace rushlight {

using fmt::format;

template <typename Range>
std::string join(const Range &items, std::string_view separator) {
  std::string text;
  std::string_view before;
  for (const auto &item : items) {
    text.append(before).append(format("{}", item));
    before = separator;
  }
  return text;
}

template <typename T>
std::string toString(const std::vector<T> &items) {
  return "[" + join(items, ", ") + "]";
}

/// For the messages of a program's checks, which are completed in steps: when it is traced, and
/// when it runs. Each value takes the next `{}`. Any that are left over stay, as do other braces.
std::string fillPlaceholders(std::string_view pattern, const std::vector<std::string> &values);

/// "1 input", "2 inputs".
std::string countOf(int64_t count, std::string_view noun);

/// A type of ours that is formatted by its `toString`.
template <typename T>
concept HasToString =
    (std::is_class_v<T> || std::is_enum_v<T>) && !std::is_convertible_v<T, std::string_view> &&
    requires(const T &value) { toString(value); };

template <HasToString T>
std::string spellValue(const T &value) {
  return toString(value);
}

} // namespace rushlight

template <rushlight::HasToString T>
struct fmt::formatter<T> : fmt::formatter<std::string_view> {
  auto format(const T &value, fmt::format_context &context) const {
    return fmt::formatter<std::string_view>::format(rushlight::spellValue(value), context);
  }
};
