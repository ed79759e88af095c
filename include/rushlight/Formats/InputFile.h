#pragma once

#include "rushlight/Formats/FileKind.h"
#include "rushlight/Runtime/Memory.h"
#include "rushlight/Support/Error.h"

namespace rushlight {

/// A file that is read through memory mappings and never changed. Copies share the open file.
class InputFile {
public:
  /// A pipe is read to its end first. Throws Error.
  explicit InputFile(const std::string &path);
  /// A file in memory, with a copy of the bytes.
  InputFile(const std::string &name, std::string_view bytes);

  const std::string &getPath() const;
  std::string_view getBytes() const;
  FileKind getKind() const { return identifyContents(getBytes()); }

  /// Throws Error if the file was written since it was opened. What is made of its mapped bytes
  /// counts only after this.
  void requireUnchanged() const;

  /// Gives back the memory that reading `getBytes()` has taken. The bytes stay valid.
  void releasePages() const;

  /// Throws Error, which calls the range `what`, unless it lies in the file.
  std::string_view slice(uint64_t offset, uint64_t length, std::string_view what) const;

  /// A private, writable copy of a part of `getBytes()`. A large, aligned part of a large file gets
  /// a mapping of its own: its pages are read on first touch, and given back with the buffer. Read
  /// it under `MappedFiles`.
  Buffer load(std::string_view part, int64_t alignment) const;

  template <typename... Values>
  [[noreturn]] void reject(fmt::format_string<const Values &...> pattern,
                           const Values &...values) const {
    requireUnchanged();
    fail("{}: {}", getPath(), format(pattern, values...));
  }

private:
  /// Takes over the descriptor.
  void adopt(const std::string &path, int descriptor);

  struct State;
  std::shared_ptr<State> state;
};

/// The absolute path of a regular file, with links followed, so that it holds in any working
/// directory. Empty for anything else.
std::string findOrigin(const std::string &path);

} // namespace rushlight
