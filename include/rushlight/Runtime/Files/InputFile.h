#pragma once

#include "rushlight/Runtime/Memory.h"
#include "rushlight/Support/Error.h"

namespace rushlight {

/// A file that is read through memory mappings and never changed. Copies share the open file.
class InputFile {
public:
  /// A pipe is read to its end first. Throws Error.
  explicit InputFile(const std::string &path);

  const std::string &getPath() const;
  std::string_view getBytes() const;

  /// Gives back the memory that reading `getBytes()` has taken. The bytes stay valid.
  void releasePages() const;

  /// Throws Error, which calls the range `what`, unless it lies in the file.
  std::string_view slice(uint64_t offset, uint64_t length, std::string_view what) const;

  /// A private, writable copy of a part of `getBytes()`. A large part that is aligned in the file
  /// gets a mapping of its own: its pages are read on first touch, and given back with the buffer.
  Buffer load(std::string_view part, int64_t alignment) const;

  template <typename... Values>
  [[noreturn]] void reject(std::string_view pattern, const Values &...values) const {
    fail("{}: {}", getPath(), format(pattern, values...));
  }

private:
  struct State;
  std::shared_ptr<State> state;
};

/// Maps all pages of a buffer at once, which costs less than a fault for each few.
void prefault(const Buffer &buffer, int64_t bytes);

} // namespace rushlight
