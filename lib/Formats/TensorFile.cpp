#include "Readers.h"

#include <algorithm>
#include <filesystem>
#include <span>

using namespace rushlight;

int64_t rushlight::getByteCountInFile(const InputFile &file, const HostType &type) {
  try {
    return type.getByteCount();
  } catch (const Error &error) {
    file.reject("the file is corrupt: {}", error.what());
  }
}

StoredTensor StoredTensor::inFile(const InputFile &file, std::string key, std::string_view data,
                                  std::optional<HostType> type) {
  return {.path = file.getPath(),
          .key = std::move(key),
          .type = std::move(type),
          .byteCount = int64_t(data.size()),
          .read = [file, data](int64_t alignment) { return file.load(data, alignment); }};
}

static std::vector<int64_t> dropLeadingOnes(const std::vector<int64_t> &sizes) {
  return {std::ranges::find_if(sizes, [](int64_t size) { return size != 1; }), sizes.end()};
}

std::string StoredTensor::explainMismatch(const HostType &wanted) const {
  if (!obstacle.empty())
    return obstacle;
  auto fitsSizes = [&] {
    return mayLackLeadingOnes ? dropLeadingOnes(type->sizes) == dropLeadingOnes(wanted.sizes)
                              : type->sizes == wanted.sizes;
  };
  if (type && !(type->dtype == wanted.dtype && fitsSizes()))
    return format("is {}{}{}", *type, remark.empty() ? "" : ", ", remark);
  if (byteCount != wanted.getByteCount())
    return format("has {}, not {}", countOf(byteCount, "byte"), wanted.getByteCount());
  return "";
}

HostTensor StoredTensor::load(const HostType &wanted) const {
  if (std::string mismatch = explainMismatch(wanted); !mismatch.empty())
    fail("{}: tensor '{}' {}", path, key, mismatch);
  HostTensor tensor{wanted, read(getByteSize(wanted.dtype))};
  // Storing only where needed keeps the mapped pages clean.
  if (wanted.dtype == DType::Bool)
    for (uint8_t &byte : std::span(tensor.getElements<uint8_t>(), byteCount))
      if (byte > 1)
        byte = 1;
  return tensor;
}

HostTensor StoredTensor::load() const {
  if (!type)
    fail("{}: tensor '{}' {}", path, key, obstacle.empty() ? "has no dtype or shape" : obstacle);
  return load(*type);
}

static bool isJsonObject(std::string_view bytes) {
  // A safetensors file may start with the same byte, but the rest of its length has zeros.
  size_t start = bytes.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  return start != bytes.npos && bytes[start] == '{' && bytes.substr(0, 8).find('\0') == bytes.npos;
}

InputFile rushlight::openPart(const InputFile &file, const std::string &name) {
  auto path = std::filesystem::path(file.getPath()).parent_path() / name;
  // Opening a pipe would wait for ever.
  if (std::error_code ignored; std::filesystem::is_other(path, ignored))
    file.reject("its shard '{}' is not a file", name);
  return InputFile(path);
}

void rushlight::rejectLfsPointer(const InputFile &file) {
  if (file.getBytes().starts_with("version https://git-lfs"))
    file.reject("this is a Git LFS pointer; fetch the data with 'git lfs pull'");
}

static std::vector<StoredTensor> readByContents(const InputFile &file, bool isShard) {
  rejectLfsPointer(file);
  std::string_view bytes = file.getBytes();
  if (isNpy(bytes))
    return readNpy(file);
  if (bytes.starts_with("IRPA"))
    return readIrpa(file);
  if (bytes.starts_with("GGUF"))
    return readGguf(file);
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6"))
    return readNpz(file);
  if (isJsonObject(bytes) || file.getPath().ends_with(".json")) {
    if (isShard)
      file.reject("an index names this as a shard, but it is JSON");
    return readSafetensorsIndex(file);
  }
  if (bytes.size() > 8 && bytes[8] == '{')
    return readSafetensors(file);
  if (bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5)
    file.reject("this is a pickle, which is never loaded; convert it with "
                "safetensors.torch.save_file");
  if (bytes.empty())
    file.reject("the file is empty");
  file.reject("this is not a safetensors, npy, npz, IRPA or GGUF file");
}

std::vector<StoredTensor> rushlight::readTensorFile(const InputFile &file) {
  return readByContents(file, /*isShard=*/false);
}

std::vector<StoredTensor> rushlight::readShard(const InputFile &file) {
  return readByContents(file, /*isShard=*/true);
}
