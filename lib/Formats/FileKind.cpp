#include "rushlight/Formats/FileKind.h"

#include <filesystem>
#include <fstream>

using namespace rushlight;
using namespace std::string_view_literals;

/// A version or a length near the start has zero bytes, which text never does.
static bool startsLikeText(std::string_view bytes) {
  return bytes.substr(0, 8).find('\0') == bytes.npos;
}

/// The length of the header comes first, in eight bytes, and the header is a JSON object.
static bool isSafetensors(std::string_view bytes) {
  return bytes.size() > 8 && bytes.substr(4, 5) == "\0\0\0\0{"sv;
}

static bool isJsonObject(std::string_view bytes) {
  size_t start = bytes.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  return start != bytes.npos && bytes[start] == '{' && startsLikeText(bytes);
}

/// A ModelProto starts with field 1, a small version number, and then a further field.
static bool isOnnx(std::string_view bytes) {
  return bytes.size() > 3 && bytes[0] == 0x08 && bytes[1] > 0 && bytes[1] < 0x20 &&
         "\x12\x1a\x22\x28\x32\x3a\x42"sv.find(bytes[2]) != bytes.npos;
}

/// From protocol 2 on, a pickle starts with its protocol's number.
static bool isPickle(std::string_view bytes) {
  return bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
}

FileKind rushlight::identifyContents(std::string_view bytes) {
  if (bytes.starts_with(rushMagic))
    return FileKind::Rush;
  if (bytes.starts_with(npyMagic))
    return FileKind::Npy;
  if (bytes.starts_with("IRPA") && !startsLikeText(bytes))
    return FileKind::Irpa;
  if (bytes.starts_with("GGUF") && !startsLikeText(bytes))
    return FileKind::Gguf;
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6"))
    return FileKind::Zip;
  if (bytes.starts_with("version https://git-lfs"))
    return FileKind::LfsPointer;
  // The length that starts a safetensors file may look like any of the short marks below.
  if (isSafetensors(bytes))
    return FileKind::Safetensors;
  if (isJsonObject(bytes))
    return FileKind::JsonObject;
  if (isPickle(bytes))
    return FileKind::Pickle;
  if (isOnnx(bytes))
    return FileKind::Onnx;
  return bytes.starts_with("\x1f\x8b") ? FileKind::Gzip : FileKind::Other;
}

FileKind rushlight::identifyFile(const std::string &path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored))
    return FileKind::Other;
  std::string start(64, 0);
  std::ifstream file(path);
  start.resize(file.read(start.data(), start.size()).gcount());
  return identifyContents(start);
}
