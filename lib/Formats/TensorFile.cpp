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

InputFile rushlight::openPart(const InputFile &file, const std::string &name) {
  auto path = std::filesystem::path(file.getPath()).parent_path() / name;
  // Opening a pipe would wait for ever.
  if (std::error_code ignored; std::filesystem::is_other(path, ignored))
    file.reject("its shard '{}' is not a file", name);
  return InputFile(path);
}

void rushlight::rejectLfsPointer(const InputFile &file) {
  if (file.getKind() == FileKind::LfsPointer)
    file.reject("this is a Git LFS pointer; fetch the data with 'git lfs pull'");
}

static std::vector<StoredTensor> readByContents(const InputFile &file, bool isShard) {
  rejectLfsPointer(file);
  FileKind kind = file.getKind();
  // The parser can say what is wrong with an index that is damaged.
  if (kind == FileKind::Other && file.getPath().ends_with(".json"))
    kind = FileKind::JsonObject;
  switch (kind) {
  case FileKind::Safetensors:
    return readSafetensors(file);
  case FileKind::JsonObject:
    if (isShard)
      file.reject("an index names this as a shard, but it is JSON");
    return readSafetensorsIndex(file);
  case FileKind::Npy:
    return readNpy(file);
  case FileKind::Zip:
    return readNpz(file);
  case FileKind::Irpa:
    return readIrpa(file);
  case FileKind::Gguf:
    return readGguf(file);
  case FileKind::Pickle:
    file.reject("this is a pickle, which is never loaded; convert it with "
                "safetensors.torch.save_file");
  default:
    if (file.getBytes().empty())
      file.reject("the file is empty");
    file.reject("this is not a safetensors, npy, npz, IRPA or GGUF file");
  }
}

std::vector<StoredTensor> rushlight::readTensorFile(const InputFile &file) {
  return readByContents(file, /*isShard=*/false);
}

std::vector<StoredTensor> rushlight::readShard(const InputFile &file) {
  return readByContents(file, /*isShard=*/true);
}
