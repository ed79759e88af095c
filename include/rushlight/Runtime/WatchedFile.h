/// A mapping shows whatever is later written to its file, and raises SIGBUS once the file is cut
/// short. These classes turn both into errors.
#pragma once

#include "rushlight/Runtime/Memory.h"

#include <atomic>
#include <sys/stat.h>
#include <vector>

namespace rushlight {

/// An open file, which knows whether it still holds what it held when it was opened.
class WatchedFile : public std::enable_shared_from_this<WatchedFile> {
public:
  /// Takes over the descriptor of a regular file.
  WatchedFile(std::string path, int descriptor);
  ~WatchedFile();

  const std::string &getPath() const { return path; }
  int getDescriptor() const { return descriptor; }
  int64_t getSize() const { return opened.st_size; }

  /// A private mapping, whose pages read as zeros if the file loses them. So what is computed from
  /// it counts only after `requireUnchanged`. Throws Error.
  Buffer map(int64_t offset, int64_t length, bool isWritable);

  /// Throws Error if the file was written in place. It may be renamed, replaced or deleted.
  void requireUnchanged() const;

private:
  bool hasChanged() const;
  /// Where the file is now.
  std::string readName() const;

  std::string path, firstName;
  int descriptor;
  struct stat opened{};
  std::atomic<bool> hasLostPages = false;
};

/// The files behind some buffers.
class MappedFiles {
public:
  /// Ignores a buffer that is not from `WatchedFile::map`.
  void add(const Buffer &buffer);
  /// Forgets the buffers that no one holds any more.
  void dropUnused();

  void requireUnchanged() const;

  /// Runs an action that reads the buffers. If a file has changed by its end, that is the error,
  /// whatever the action made of the wrong data.
  template <typename Action>
  void read(Action action) const {
    prepareToRead();
    try {
      action();
    } catch (const Error &) {
      requireUnchanged();
      throw;
    }
    requireUnchanged();
  }

private:
  void prepareToRead() const;

  struct Use {
    std::shared_ptr<const WatchedFile> file;
    std::vector<std::weak_ptr<std::byte>> buffers;
  };
  std::vector<Use> files;
};

} // namespace rushlight
