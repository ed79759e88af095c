#pragma once

#include "rushlight/Runtime/HostTensor.h"

namespace rushlight {

/// What a file will hold, as pieces that are not copied until it is written.
class FileContents {
public:
  struct Piece {
    Buffer data;
    int64_t bytes;
  };

  void append(std::string text);
  void append(const HostTensor &tensor);
  const std::vector<Piece> &getPieces() const { return pieces; }

private:
  std::vector<Piece> pieces;
};

/// Writes several files, all or none: until `commit` succeeds, old files keep their contents and
/// new ones do not exist. Devices and pipes, which cannot be undone, are written only once every
/// regular file is safely on disk.
class OutputFiles {
public:
  /// Starts the file afresh. The reference lasts until the next `create` or `extend`.
  FileContents &create(const std::string &path);
  /// Continues what the file holds so far, here or on disk.
  FileContents &extend(const std::string &path);

  /// Throws Error. Processes that extend one file take turns. A signal that ends the process leaves
  /// nothing behind.
  void commit();

  /// Throws the Error that `commit` would for a missing folder or permission, before long work.
  static void checkWritable(const std::string &path);

private:
  struct File {
    /// As the user gave it, and with symbolic links followed.
    std::string path, target;
    bool keepsOldContents = true;
    FileContents contents;
  };

  File &find(const std::string &path);

  std::vector<File> files;
};

} // namespace rushlight
