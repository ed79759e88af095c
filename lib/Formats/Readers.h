/// The readers behind `readTensorFile`, and what they share.
#pragma once

#include "rushlight/Formats/TensorFile.h"

#include <bit>
#include <cstring>

namespace rushlight {

static_assert(std::endian::native == std::endian::little, "tensor files are mapped as they are");

/// Reads packed little-endian fields, and throws Error rather than leave the file.
class Cursor {
public:
  Cursor(const InputFile &file, uint64_t offset, std::string_view what)
      : file(file), offset(offset), what(what) {}

  uint64_t getOffset() const { return offset; }

  std::string_view take(uint64_t length) {
    std::string_view bytes = file.slice(offset, length, what);
    offset += length;
    return bytes;
  }

  template <typename T>
  T read() {
    T value;
    take(sizeof(T)).copy(reinterpret_cast<char *>(&value), sizeof(T));
    return value;
  }

private:
  const InputFile &file;
  uint64_t offset;
  std::string_view what;
};

/// Offsets and lengths from a file saturate, so that one that overflows lies outside the file.
inline uint64_t saturatingAdd(uint64_t lhs, uint64_t rhs) {
  return __builtin_add_overflow(lhs, rhs, &lhs) ? UINT64_MAX : lhs;
}
inline uint64_t saturatingMultiply(uint64_t lhs, uint64_t rhs) {
  return __builtin_mul_overflow(lhs, rhs, &lhs) ? UINT64_MAX : lhs;
}
inline uint64_t alignUp(uint64_t offset, uint64_t alignment) {
  return saturatingAdd(offset, (alignment - offset % alignment) % alignment);
}

/// `type.getByteCount()`, with the file's name in any error.
int64_t getByteCountInFile(const InputFile &file, const HostType &type);

void rejectLfsPointer(const InputFile &file);

/// Opens a file that `file` brings in, by its name from the same folder.
InputFile openPart(const InputFile &file, const std::string &name);

/// As `readTensorFile`, but for a file that an index names, which cannot be another index.
std::vector<StoredTensor> readShard(const InputFile &file);

/// The header of one npy record.
struct NpyHeader {
  /// Parses the header at the start of `bytes`, which come from `file`.
  NpyHeader(const InputFile &file, std::string_view bytes);

  /// Describes the record, given a function that reads its data as it is stored.
  StoredTensor describe(const InputFile &file, std::string key,
                        std::function<Buffer(int64_t alignment)> readStored) const;

  /// No header that NumPy agrees to read is longer.
  static constexpr int64_t maxBytes = 1 << 14;

  int64_t headerBytes = 0, dataBytes = 0;
  HostType type;
  bool isBigEndian = false, isFortranOrder = false;
  std::string obstacle;
};

std::vector<StoredTensor> readGguf(const InputFile &file);
std::vector<StoredTensor> readIrpa(const InputFile &file);
std::vector<StoredTensor> readNpy(const InputFile &file);
std::vector<StoredTensor> readNpz(const InputFile &file);
std::vector<StoredTensor> readSafetensors(const InputFile &file);
std::vector<StoredTensor> readSafetensorsIndex(const InputFile &file);

} // namespace rushlight
