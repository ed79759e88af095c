/// A GGUF file is a list of properties, a list of tensor descriptions, and the tensors' bytes.
#include "Readers.h"
#include "rushlight/Support/StoredBlockFormats.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>

using namespace rushlight;

namespace {
enum PropertyType : uint32_t { UInt16 = 2, UInt32 = 4, String = 8, Array = 9 };

/// The properties that matter here.
struct Properties {
  uint32_t alignment = 32;
  /// Which part of a split file this is, from 0, and how many there are.
  uint16_t partNumber = 0, partCount = 1;
};

struct Description {
  std::string key;
  std::vector<int64_t> sizes;
  uint32_t ggmlType;
  uint64_t offset;
};
} // namespace

static std::string_view readString(Cursor &cursor) { return cursor.take(cursor.read<uint64_t>()); }

static void skipValues(const InputFile &file, Cursor &cursor, uint32_t type, uint64_t count,
                       int depth = 0) {
  constexpr uint64_t bytesByType[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  constexpr int maxDepth = 16;
  if (type >= std::size(bytesByType) || depth > maxDepth)
    file.reject("the file is corrupt: a property has an impossible type");
  if (type != String && type != Array) {
    cursor.take(saturatingMultiply(count, bytesByType[type]));
    return;
  }
  for (uint64_t index = 0; index < count; ++index) {
    if (type == String) {
      readString(cursor);
    } else {
      auto elementType = cursor.read<uint32_t>();
      skipValues(file, cursor, elementType, cursor.read<uint64_t>(), depth + 1);
    }
  }
}

static Properties readProperties(const InputFile &file, Cursor &cursor) {
  Properties properties;
  for (auto count = cursor.read<uint64_t>(); count > 0; --count) {
    std::string_view key = readString(cursor);
    auto type = cursor.read<uint32_t>();
    if (key == "general.alignment" && type == UInt32)
      properties.alignment = cursor.read<uint32_t>();
    else if (key == "split.no" && type == UInt16)
      properties.partNumber = cursor.read<uint16_t>();
    else if (key == "split.count" && type == UInt16)
      properties.partCount = cursor.read<uint16_t>();
    else
      skipValues(file, cursor, type, 1);
  }
  if (properties.alignment == 0)
    file.reject("the file is corrupt: general.alignment is 0");
  return properties;
}

static Description readDescription(Cursor &cursor) {
  Description tensor{std::string(readString(cursor))};
  for (auto rank = cursor.read<uint32_t>(); rank > 0; --rank)
    tensor.sizes.push_back(cursor.read<int64_t>());
  std::ranges::reverse(tensor.sizes); // ggml lists the innermost dimension first.
  tensor.ggmlType = cursor.read<uint32_t>();
  tensor.offset = cursor.read<uint64_t>();
  return tensor;
}

/// One part of every record, [rows..., records, `elements`], which `copy` takes from a record.
template <typename Copy>
static StoredTensor describePart(const InputFile &file, const Description &tensor,
                                 std::string_view suffix, DType dtype, int64_t elements,
                                 Copy copy) {
  const StoredBlockFormat &stored = *findGgmlBlockFormat(tensor.ggmlType);
  HostType type{dtype, tensor.sizes};
  type.sizes.back() /= stored.recordElements;
  type.sizes.push_back(elements);
  int64_t partBytes = elements * getByteSize(dtype), recordBytes = stored.recordBytes;
  int64_t bytes = getByteCountInFile(file, type), count = bytes / partBytes;
  std::string_view data = file.slice(tensor.offset, count * recordBytes, tensor.key);
  auto read = [=](int64_t) {
    Buffer records = file.load(data, 1), part = allocateBuffer(bytes);
    for (int64_t record = 0; record < count; ++record)
      copy(records.get() + record * recordBytes, part.get() + record * partBytes);
    file.requireUnchanged();
    return part;
  };
  return {file.getPath(), format("{}:{}", tensor.key, suffix), type, bytes, "", read};
}

/// sharktank's exports ask for the scales, offsets and codes of a tensor as weights of their own.
/// That takes a format whose codes are plain bytes or nibbles, with no scales within a record.
static void addParts(const InputFile &file, const Description &tensor,
                     const StoredBlockFormat &stored, std::vector<StoredTensor> &tensors) {
  const std::optional<RecordLayout> &layout = stored.layout;
  if (!layout || layout->codes.fields.size() != 1 || layout->codes.bias != 0 ||
      !layout->values.empty() || !layout->scale.multipliers.fields.empty())
    return;
  auto addBytes = [&](std::string_view suffix, DType dtype, int64_t elements, int64_t first) {
    auto copy = [=, bytes = elements * getByteSize(dtype)](const std::byte *from, std::byte *to) {
      std::memcpy(to, from + first, bytes);
    };
    tensors.push_back(describePart(file, tensor, suffix, dtype, elements, copy));
  };
  addBytes("d", DType::F16, 1, layout->scale.byteOffset);
  if (layout->offset)
    addBytes("m", DType::F16, 1, layout->offset->byteOffset);
  const BitField &codes = layout->codes.fields.front();
  int64_t first = codes.offset / 8, half = stored.recordElements / 2;
  if (codes.bits == 8)
    return addBytes("qs", DType::I8, stored.recordElements, first);
  // A stored byte has a code of each half of the block, and sharktank's has two neighbours.
  auto pairNeighbours = [=](const std::byte *from, std::byte *to) {
    constexpr std::byte low{0x0f};
    for (int64_t pair = 0; pair < half / 2; ++pair) {
      std::byte even = from[first + 2 * pair], odd = from[first + 2 * pair + 1];
      to[pair] = (even & low) | odd << 4;
      to[half / 2 + pair] = even >> 4 | (odd & ~low);
    }
  };
  tensors.push_back(describePart(file, tensor, "qs", DType::U8, half, pairNeighbours));
}

/// That of a quantised tensor is the bytes of its blocks, row by row, as the gguf package and
/// sharktank give them.
static std::optional<HostType> findType(const InputFile &file, const Description &tensor) {
  static const std::map<uint32_t, DType> plainTypes = {
      {0, DType::F32},  {1, DType::F16},  {24, DType::I8},  {25, DType::I16},
      {26, DType::I32}, {27, DType::I64}, {28, DType::F64}, {30, DType::BF16}};
  if (auto plain = plainTypes.find(tensor.ggmlType); plain != plainTypes.end())
    return HostType{plain->second, tensor.sizes};
  const StoredBlockFormat *stored = findGgmlBlockFormat(tensor.ggmlType);
  if (!stored)
    return std::nullopt;
  HostType type{DType::U8, tensor.sizes};
  getByteCountInFile(file, type); // Rejects sizes that could overflow below.
  if (type.sizes.empty() || type.sizes.back() % stored->recordElements != 0)
    file.reject("the file is corrupt: the rows of '{}' are not whole blocks", tensor.key);
  type.sizes.back() = type.sizes.back() / stored->recordElements * stored->recordBytes;
  return type;
}

static void addTensor(const InputFile &file, const Description &tensor,
                      std::vector<StoredTensor> &tensors) {
  std::optional<HostType> type = findType(file, tensor);
  if (!type) {
    tensors.push_back({.path = file.getPath(),
                       .key = tensor.key,
                       .obstacle = format("has the unknown ggml type {}", tensor.ggmlType)});
    return;
  }
  const StoredBlockFormat *stored = findGgmlBlockFormat(tensor.ggmlType);
  if (stored)
    addParts(file, tensor, *stored, tensors);
  std::string_view data = file.slice(tensor.offset, getByteCountInFile(file, *type), tensor.key);
  tensors.push_back(StoredTensor::inFile(file, tensor.key, data, type));
  if (stored)
    tensors.back().remark = format("the blocks of a tensor that is quantised as {}", stored->name);
}

static Properties readPart(const InputFile &file, std::vector<StoredTensor> &tensors) {
  rejectLfsPointer(file);
  Cursor cursor(file, 0, "the GGUF header");
  if (cursor.take(std::strlen("GGUF")) != "GGUF")
    file.reject("this is not a GGUF file");
  if (auto version = cursor.read<uint32_t>(); version != 2 && version != 3)
    file.reject("GGUF version {} is not supported; little-endian versions 2 and 3 are", version);
  auto count = cursor.read<uint64_t>();
  Properties properties = readProperties(file, cursor);
  std::vector<Description> descriptions;
  while (descriptions.size() < count)
    descriptions.push_back(readDescription(cursor));
  for (Description &tensor : descriptions) {
    tensor.offset = saturatingAdd(alignUp(cursor.getOffset(), properties.alignment), tensor.offset);
    addTensor(file, tensor, tensors);
  }
  return properties;
}

/// How the name of a part ends, as in `-00001-of-00003.gguf`.
static std::string getPartSuffix(int number, int count) {
  std::array<char, 40> suffix;
  std::snprintf(suffix.data(), suffix.size(), "-%05d-of-%05d.gguf", number + 1, count);
  return suffix.data();
}

std::vector<StoredTensor> rushlight::readGguf(const InputFile &file) {
  std::vector<StoredTensor> tensors;
  auto [alignment, ownNumber, count] = readPart(file, tensors);
  std::filesystem::path path = file.getPath();
  std::string name = path.filename(), ownSuffix = getPartSuffix(ownNumber, count);
  for (int number = 0; number < count && name.ends_with(ownSuffix); ++number) {
    std::string other =
        name.substr(0, name.size() - ownSuffix.size()) + getPartSuffix(number, count);
    // A part that is not here may be given by name; if not, its weights are reported missing.
    if (std::error_code ignored;
        number != ownNumber && std::filesystem::exists(path.replace_filename(other), ignored))
      readPart(openPart(file, other), tensors);
  }
  // ggml gives every tensor four dimensions, and writes only those up to the last that is not 1.
  for (StoredTensor &tensor : tensors)
    tensor.mayLackLeadingOnes = true;
  return tensors;
}
