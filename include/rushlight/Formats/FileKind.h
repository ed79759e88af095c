/// Tells program, tensor and weight files apart by their first bytes, whatever their names.
#pragma once

#include <string>
#include <string_view>

namespace rushlight {

enum class FileKind {
  /// Anything else. Torch-dialect text and bytecode are among these, and their reader decides.
  Other,
  Rush,
  Onnx,

  Safetensors,
  /// The index of several safetensors files is one.
  JsonObject,
  Npy,
  /// An npz file is one, as is most of what PyTorch saves.
  Zip,
  Irpa,
  Gguf,

  // These are not read. They are known so that an error can say what to do with them.
  Gzip,
  LfsPointer,
  Pickle,
};

constexpr std::string_view rushMagic = "\x89RUSH\r\n\x1a", npyMagic = "\x93NUMPY";

/// Takes the contents of a file, or their start.
FileKind identifyContents(std::string_view bytes);

/// `Other` for what is not a regular file, so that asking never drains a pipe.
FileKind identifyFile(const std::string &path);

} // namespace rushlight
