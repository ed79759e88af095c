#pragma once

#include "rushlight/Codegen/Backend.h"
#include "rushlight/Driver/Compile.h"

#include <filesystem>

namespace rushlight {

/// The place on disk for the code of one program: a `.rush` file without source or weights. Files
/// appear whole or not at all, so processes share the cache without locks. A cache that is damaged
/// or cannot be written only costs time.
class CacheEntry {
public:
  /// Missing if the cache is turned off, or others can write to it. Throws Error if its settings do
  /// not parse.
  static std::optional<CacheEntry> find(const Source &source, const CompileOptions &options,
                                        const codegen::Backend &backend);

  std::optional<ProgramFile> load() const;
  /// Then removes the entries that were used longest ago, until the cache fits its bound.
  void store(ProgramFile built) const;

private:
  CacheEntry(std::filesystem::path path, uint64_t maxBytes)
      : path(std::move(path)), maxBytes(maxBytes) {}

  std::filesystem::path path;
  uint64_t maxBytes;
};

} // namespace rushlight
