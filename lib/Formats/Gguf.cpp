/// A GGUF file is a list of properties, a list of tensor descriptions, and the tensors' bytes.
#include "Readers.h"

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

/// A quantised type stores each row as blocks of so many elements, in so many bytes.
struct Block {
  int64_t elements, bytes;
};

struct Description {
  std::string key;
  std::vector<int64_t> sizes;
  uint32_t ggmlType;
  uint64_t offset;
};

/// Q8_0 stores each 32 elements of a row as an f16 scale and 32 signed bytes.
constexpr uint32_t q8Type = 8;
constexpr int64_t q8BlockElements = 32, q8ScaleBytes = 2;
constexpr int64_t q8BlockBytes = q8ScaleBytes + q8BlockElements;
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

/// One field of every Q8_0 block, as sharktank's exports ask for it: [rows..., blocks, field].
static StoredTensor describeQ8Field(const InputFile &file, const Description &tensor,
                                    std::string_view suffix, DType dtype, int64_t fieldOffset,
                                    int64_t fieldBytes) {
  HostType type{dtype, tensor.sizes};
  type.sizes.back() /= q8BlockElements;
  type.sizes.push_back(fieldBytes / getByteSize(dtype));
  int64_t bytes = getByteCountInFile(file, type), blocks = bytes / fieldBytes;
  std::string_view data = file.slice(tensor.offset, blocks * q8BlockBytes, tensor.key);
  auto read = [=](int64_t) {
    Buffer stored = file.load(data, 1), field = allocateBuffer(bytes);
    for (int64_t block = 0; block < blocks; ++block)
      std::memcpy(field.get() + block * fieldBytes,
                  stored.get() + block * q8BlockBytes + fieldOffset, fieldBytes);
    file.requireUnchanged();
    return field;
  };
  return {file.getPath(), format("{}:{}", tensor.key, suffix), type, bytes, "", read};
}

static std::optional<Block> findBlock(uint32_t ggmlType) {
  static const std::map<uint32_t, Block> blocks = {
      {2, {32, 18}}, // Q4_0
      {3, {32, 20}}, // Q4_1
      {6, {32, 22}}, // Q5_0
      {7, {32, 24}}, // Q5_1
      {q8Type, {q8BlockElements, q8BlockBytes}},
      {10, {256, 84}},  // Q2_K
      {11, {256, 110}}, // Q3_K
      {12, {256, 144}}, // Q4_K
      {13, {256, 176}}, // Q5_K
      {14, {256, 210}}, // Q6_K
      {15, {256, 292}}, // Q8_K
      {16, {256, 66}},  // IQ2_XXS
      {17, {256, 74}},  // IQ2_XS
      {18, {256, 98}},  // IQ3_XXS
      {19, {256, 50}},  // IQ1_S
      {20, {32, 18}},   // IQ4_NL
      {21, {256, 110}}, // IQ3_S
      {22, {256, 82}},  // IQ2_S
      {23, {256, 136}}, // IQ4_XS
      {29, {256, 56}},  // IQ1_M
      {34, {256, 54}},  // TQ1_0
      {35, {256, 66}},  // TQ2_0
      {39, {32, 17}},   // MXFP4
      {40, {64, 36}},   // NVFP4
      {41, {128, 18}},  // Q1_0
  };
  auto found = blocks.find(ggmlType);
  return found == blocks.end() ? std::nullopt : std::optional(found->second);
}

/// That of a quantised tensor is the bytes of its blocks, row by row, as the gguf package and
/// sharktank give them.
static std::optional<HostType> findType(const InputFile &file, const Description &tensor) {
  static const std::map<uint32_t, DType> plainTypes = {
      {0, DType::F32},  {1, DType::F16},  {24, DType::I8},  {25, DType::I16},
      {26, DType::I32}, {27, DType::I64}, {28, DType::F64}, {30, DType::BF16}};
  if (auto plain = plainTypes.find(tensor.ggmlType); plain != plainTypes.end())
    return HostType{plain->second, tensor.sizes};
  std::optional<Block> block = findBlock(tensor.ggmlType);
  if (!block)
    return std::nullopt;
  HostType type{DType::U8, tensor.sizes};
  getByteCountInFile(file, type); // Rejects sizes that could overflow below.
  if (type.sizes.empty() || type.sizes.back() % block->elements != 0)
    file.reject("the file is corrupt: the rows of '{}' are not whole blocks", tensor.key);
  type.sizes.back() = type.sizes.back() / block->elements * block->bytes;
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
  if (tensor.ggmlType == q8Type) {
    tensors.push_back(describeQ8Field(file, tensor, "d", DType::F16, 0, q8ScaleBytes));
    tensors.push_back(
        describeQ8Field(file, tensor, "qs", DType::I8, q8ScaleBytes, q8BlockElements));
  }
  std::string_view data = file.slice(tensor.offset, getByteCountInFile(file, *type), tensor.key);
  tensors.push_back(StoredTensor::inFile(file, tensor.key, data, type));
  if (findBlock(tensor.ggmlType))
    tensors.back().remark =
        format("the blocks of a tensor that is quantised as ggml type {}", tensor.ggmlType);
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
