/// A GGUF file is a list of properties, a list of tensor descriptions, and the tensors' bytes.
#include "Formats.h"

#include <algorithm>
#include <map>

using namespace rushlight;

namespace {
enum PropertyType : uint32_t { UInt32 = 4, String = 8, Array = 9 };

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

/// Passes the properties, and returns the one that matters here: the alignment of the data.
static uint32_t readAlignment(const InputFile &file, Cursor &cursor) {
  uint32_t alignment = 32;
  for (auto count = cursor.read<uint64_t>(); count > 0; --count) {
    std::string_view key = readString(cursor);
    auto type = cursor.read<uint32_t>();
    if (key == "general.alignment" && type == UInt32)
      alignment = cursor.read<uint32_t>();
    else
      skipValues(file, cursor, type, 1);
  }
  if (alignment == 0)
    file.reject("the file is corrupt: general.alignment is 0");
  return alignment;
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
  if (type.sizes.empty() || type.sizes.back() % q8BlockElements != 0)
    file.reject("the file is corrupt: the rows of '{}' are not whole Q8_0 blocks", tensor.key);
  type.sizes.back() /= q8BlockElements;
  type.sizes.push_back(fieldBytes / getByteSize(dtype));
  int64_t bytes = getByteCountInFile(file, type), blocks = bytes / fieldBytes;
  std::string_view data = file.slice(tensor.offset, blocks * q8BlockBytes, tensor.key);
  auto read = [=](int64_t) {
    Buffer stored = file.load(data, 1), field = allocateBuffer(bytes);
    for (int64_t block = 0; block < blocks; ++block)
      std::memcpy(field.get() + block * fieldBytes,
                  stored.get() + block * q8BlockBytes + fieldOffset, fieldBytes);
    return field;
  };
  return {file.getPath(), format("{}:{}", tensor.key, suffix), type, bytes, "", read};
}

static void addTensor(const InputFile &file, const Description &tensor,
                      std::vector<StoredTensor> &tensors) {
  static const std::map<uint32_t, DType> plainTypes = {
      {0, DType::F32},  {1, DType::F16},  {24, DType::I8},  {25, DType::I16},
      {26, DType::I32}, {27, DType::I64}, {28, DType::F64}, {30, DType::BF16}};
  if (auto plain = plainTypes.find(tensor.ggmlType); plain != plainTypes.end()) {
    HostType type{plain->second, tensor.sizes};
    std::string_view data = file.slice(tensor.offset, getByteCountInFile(file, type), tensor.key);
    tensors.push_back(StoredTensor::inFile(file, tensor.key, data, type));
    return;
  }
  std::string obstacle = format("is quantised as ggml type {}, which is not supported; use an "
                                "F16, BF16, F32 or Q8_0 file",
                                tensor.ggmlType);
  if (tensor.ggmlType == q8Type) {
    tensors.push_back(describeQ8Field(file, tensor, "d", DType::F16, 0, q8ScaleBytes));
    tensors.push_back(
        describeQ8Field(file, tensor, "qs", DType::I8, q8ScaleBytes, q8BlockElements));
    obstacle = "is quantised as Q8_0, which can be read only as the parts ':d' and ':qs'";
  }
  tensors.push_back({.path = file.getPath(), .key = tensor.key, .obstacle = obstacle});
}

std::vector<StoredTensor> rushlight::readGguf(const InputFile &file) {
  Cursor cursor(file, std::strlen("GGUF"), "the GGUF header");
  if (auto version = cursor.read<uint32_t>(); version != 2 && version != 3)
    file.reject("GGUF version {} is not supported; little-endian versions 2 and 3 are", version);
  auto count = cursor.read<uint64_t>();
  uint32_t alignment = readAlignment(file, cursor);
  std::vector<Description> descriptions;
  while (descriptions.size() < count)
    descriptions.push_back(readDescription(cursor));

  std::vector<StoredTensor> tensors;
  for (Description &tensor : descriptions) {
    tensor.offset = saturatingAdd(alignUp(cursor.getOffset(), alignment), tensor.offset);
    addTensor(file, tensor, tensors);
  }
  return tensors;
}
