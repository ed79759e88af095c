#pragma once

#include <cuda.h>
#include <fmt/format.h>

#include <stdexcept>
#include <string>

namespace gpusim {

/// Something that a GPU or its driver would reject, or whose outcome NVIDIA leaves undefined.
struct Refusal : std::runtime_error {
  Refusal(CUresult code, const std::string &message, int lane = -1)
      : std::runtime_error(message), code(code), lane(lane) {}

  CUresult code;
  /// The lane at fault, if an instruction was running.
  int lane;
};

[[noreturn]] void throwRefusal(CUresult code, int lane, fmt::string_view pattern,
                               fmt::format_args values);

template <typename... Values>
[[noreturn]] void refuseLane(CUresult code, int lane, fmt::format_string<const Values &...> pattern,
                             const Values &...values) {
  throwRefusal(code, lane, pattern, fmt::make_format_args(values...));
}

template <typename... Values>
[[noreturn]] void refuse(CUresult code, fmt::format_string<const Values &...> pattern,
                         const Values &...values) {
  refuseLane(code, -1, pattern, values...);
}

} // namespace gpusim
