/// Where compiled code is kept from one process to the next. docs/rush-files.md has the variables.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace rushlight {

struct CacheFolder {
  /// Canonical, so that no link can be turned elsewhere after it was checked.
  std::filesystem::path path;
  uint64_t maxBytes;

  /// Makes the folder, or the one named `inner` in it. Missing if the cache is turned off, cannot
  /// be made, or is open to others. Throws Error if its settings do not parse.
  static std::optional<CacheFolder> prepare(uint32_t defaultMegabytes,
                                            const std::filesystem::path &inner = {});
};

} // namespace rushlight
