/// An npy record is a magic string, a version, a header that is a Python dict, and the elements.
#include "Readers.h"
#include "rushlight/Support/Parse.h"

#include <algorithm>

using namespace rushlight;

static constexpr std::pair<std::string_view, DType> dtypeCodes[] = {
    {"b1", DType::Bool}, {"u1", DType::U8},  {"i1", DType::I8},   {"i2", DType::I16},
    {"i4", DType::I32},  {"i8", DType::I64}, {"f2", DType::F16},  {"f4", DType::F32},
    {"f8", DType::F64},  {"c8", DType::C64}, {"c16", DType::C128}};

/// The text after `'key':` in the header.
static std::string_view findValue(const InputFile &file, std::string_view dict,
                                  std::string_view key) {
  size_t start = dict.find_first_not_of(" :", dict.find(':', dict.find(key)));
  if (start == dict.npos)
    file.reject("the npy header is corrupt: it has no '{}'", key);
  return dict.substr(start);
}

static std::vector<int64_t> parseShape(const InputFile &file, std::string_view text) {
  size_t end = text.find(')');
  if (!text.starts_with('(') || end == text.npos)
    file.reject("the npy header is corrupt: the shape is not a tuple");
  std::vector<int64_t> sizes;
  constexpr std::string_view separators = "(, L)"; // Python 2 wrote `3L`.
  for (size_t at = 0; (at = text.find_first_not_of(separators, at)) < end;) {
    std::string_view digits = text.substr(at, text.find_first_of(separators, at) - at);
    std::optional<int64_t> size = parseNumber<int64_t>(digits);
    if (!size)
      file.reject("the npy header is corrupt: '{}' is not a size", digits);
    sizes.push_back(*size);
    at += digits.size();
  }
  return sizes;
}

static std::string_view findDict(const InputFile &file, std::string_view bytes) {
  constexpr size_t lengthOffset = npyMagic.size() + 2;
  if (!bytes.starts_with(npyMagic) || bytes.size() < lengthOffset + sizeof(uint32_t))
    file.reject("the file is cut off or corrupt: an npy record lacks its header");
  int version = uint8_t(bytes[npyMagic.size()]);
  if (version < 1 || version > 3)
    file.reject("npy version {} is not supported; versions 1 to 3 are", version);
  size_t length = 0, lengthBytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  std::memcpy(&length, bytes.data() + lengthOffset, lengthBytes);
  if (lengthOffset + lengthBytes + length > bytes.size())
    file.reject("the file is cut off or corrupt: an npy header of {} bytes does not fit", length);
  return bytes.substr(lengthOffset + lengthBytes, length);
}

NpyHeader::NpyHeader(const InputFile &file, std::string_view bytes) {
  std::string_view dict = findDict(file, bytes);
  headerBytes = dict.end() - bytes.begin();
  type.sizes = parseShape(file, findValue(file, dict, "shape"));
  isFortranOrder = findValue(file, dict, "fortran_order").starts_with("True");

  std::string_view code = findValue(file, dict, "descr");
  code = code.starts_with('[') ? "records" : code.substr(1, code.find(code.front(), 1) - 1);
  isBigEndian = code.starts_with('>');
  code.remove_prefix(code.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto *known = std::ranges::find(dtypeCodes, code, [](auto pair) { return pair.first; });
  if (known != std::end(dtypeCodes)) {
    type.dtype = known->second;
    dataBytes = getByteCountInFile(file, type);
  } else if (code == "O") {
    obstacle = "holds pickled Python objects, which are never loaded; save an array of numbers";
  } else {
    obstacle = format("has the unsupported NumPy dtype '{}'; convert it with astype, or use "
                      "safetensors for bfloat16",
                      code);
  }
}

static void swapBytes(const HostTensor &tensor) {
  int64_t width = getByteSize(getComponentType(tensor.type.dtype));
  std::byte *end = tensor.data.get() + tensor.type.getByteCount();
  for (std::byte *number = tensor.data.get(); number != end; number += width)
    std::reverse(number, number + width);
}

static HostTensor fromColumnMajor(const HostTensor &stored) {
  HostTensor result = HostTensor::allocate(stored.type);
  const std::vector<int64_t> &sizes = stored.type.sizes;
  int64_t width = getByteSize(stored.type.dtype), count = stored.type.getElementCount();
  for (int64_t index = 0; index < count; ++index) {
    int64_t storedIndex = 0, rest = index;
    for (size_t axis = sizes.size(); axis-- > 0; rest /= sizes[axis])
      storedIndex = storedIndex * sizes[axis] + rest % sizes[axis];
    std::memcpy(result.data.get() + index * width, stored.data.get() + storedIndex * width, width);
  }
  return result;
}

StoredTensor NpyHeader::describe(const InputFile &file, std::string key,
                                 std::function<Buffer(int64_t)> readStored) const {
  if (!obstacle.empty())
    return {.path = file.getPath(), .key = std::move(key), .obstacle = obstacle};
  auto read = [*this, file, readStored = std::move(readStored)](int64_t alignment) {
    HostTensor tensor{type, readStored(alignment)};
    if (isBigEndian)
      swapBytes(tensor);
    if (isFortranOrder)
      tensor = fromColumnMajor(tensor);
    file.requireUnchanged();
    return tensor.data;
  };
  return {file.getPath(), std::move(key), type, dataBytes, "", std::move(read)};
}

std::vector<StoredTensor> rushlight::readNpy(const InputFile &file) {
  std::vector<StoredTensor> tensors;
  for (uint64_t offset = 0; offset < file.getBytes().size();) {
    NpyHeader header(file, file.getBytes().substr(offset));
    std::string_view data = file.slice(offset + header.headerBytes, header.dataBytes,
                                       format("array {}", tensors.size()));
    tensors.push_back(header.describe(file, std::to_string(tensors.size()), [=](int64_t alignment) {
      return file.load(data, alignment);
    }));
    if (!header.obstacle.empty())
      break; // Its length is unknown, and so is the start of the next.
    offset += header.headerBytes + header.dataBytes;
  }
  return tensors;
}

void rushlight::writeNpy(FileContents &file, const HostTensor &tensor) {
  const auto &[dtype, sizes] = tensor.type;
  const auto *known = std::ranges::find(dtypeCodes, dtype, [](auto pair) { return pair.second; });
  if (known == std::end(dtypeCodes))
    fail("NumPy has no dtype for {}; write it to a {}.bin file", tensor.type,
         dtype == DType::BF16 || isMinifloat(dtype) ? ".safetensors or " : "");
  std::string dict = format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                            getByteSize(dtype) == 1 ? "|" : "<", known->first, join(sizes, ", "),
                            sizes.size() == 1 ? "," : "");
  constexpr size_t prefixBytes = npyMagic.size() + 4;
  size_t length = alignUp(prefixBytes + dict.size() + 1, bufferAlignment) - prefixBytes;
  RUSHLIGHT_ASSERT(length <= UINT16_MAX);
  dict.resize(length - 1, ' ');
  file.append(std::string(npyMagic) + '\1' + '\0' + char(length) + char(length >> 8) + dict + '\n');
  file.append(tensor);
}
