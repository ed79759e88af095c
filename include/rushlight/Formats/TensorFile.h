/// Reads safetensors, npy, npz, IRPA and GGUF files, and writes the first two.
#pragma once

#include "rushlight/Formats/InputFile.h"
#include "rushlight/Formats/OutputFiles.h"

#include <functional>

namespace rushlight {

/// An entry in a file's table of contents. Its data is not touched until it is loaded.
struct StoredTensor {
  std::string path, key;
  /// Missing where the format has only bytes, or where there is an obstacle.
  std::optional<HostType> type;
  int64_t byteCount = 0;
  /// Why it cannot be loaded, such as a dtype that Rushlight lacks. Other entries still can be.
  std::string obstacle;
  /// Gives the dense, row-major, little-endian bytes with at least this alignment.
  std::function<Buffer(int64_t alignment)> read;
  /// Whether a type fits that differs only in sizes of 1 at its front.
  bool mayLackLeadingOnes = false;
  /// What to say after a type that does not fit, if that alone would mislead.
  std::string remark;

  /// The bytes in `data`, which is a part of `file`.
  static StoredTensor inFile(const InputFile &file, std::string key, std::string_view data,
                             std::optional<HostType> type);

  /// Why it cannot be loaded as `wanted`, as in "is f16[2]". Empty if it can.
  std::string explainMismatch(const HostType &wanted) const;

  /// A private copy, in which every bool is 0 or 1. Throws Error.
  HostTensor load(const HostType &wanted) const;
  HostTensor load() const;
};

/// Lists the tensors in a file, whose format is told from its contents. A safetensors index, a
/// sharded IRPA file or a part of a split GGUF file brings in the files beside it. The records of
/// an npy file are keyed `0`, `1` and so on. Throws Error if the file is corrupt.
std::vector<StoredTensor> readTensorFile(const InputFile &file);

/// These throw Error if the format has no name for a dtype.
void writeNpy(FileContents &file, const HostTensor &tensor);
void writeSafetensors(FileContents &file, std::vector<std::pair<std::string, HostTensor>> tensors);

} // namespace rushlight
