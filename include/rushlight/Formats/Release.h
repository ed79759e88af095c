#pragma once

#include <string_view>

namespace rushlight {

struct Release {
  std::string_view version;
  /// A hash of all sources that bear on what is compiled.
  std::string_view compiler;
};

/// Defined by cmake/WriteRelease.cmake.
extern const Release thisRelease;

} // namespace rushlight
