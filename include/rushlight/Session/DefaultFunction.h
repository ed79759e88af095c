/// Which function runs if none is named. The tracer asks this of a source, and a session of code.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace rushlight {

/// The default among the functions that a program offers: `forward`, else the only one.
std::optional<size_t> findDefaultFunction(std::span<const std::string> names);

/// Throws the Error for a function that is not there: the one of that name, or else the default.
[[noreturn]] void failToFindFunction(std::optional<std::string_view> name,
                                     std::span<const std::string> choices);

} // namespace rushlight
