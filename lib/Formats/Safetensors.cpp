/// A safetensors file is the length of a JSON header, the header, and the tensors' bytes.
#include "Json.h"
#include "Readers.h"

#include <map>
#include <set>

using namespace rushlight;
using nlohmann::json;

static constexpr std::pair<std::string_view, DType> dtypeNames[] = {
    {"BOOL", DType::Bool},
    {"U8", DType::U8},
    {"I8", DType::I8},
    {"I16", DType::I16},
    {"I32", DType::I32},
    {"I64", DType::I64},
    {"F16", DType::F16},
    {"BF16", DType::BF16},
    {"F32", DType::F32},
    {"F64", DType::F64},
    {"C64", DType::C64},
    {"F8_E4M3", DType::F8E4M3FN},
    {"F8_E5M2", DType::F8E5M2},
    {"F8_E4M3FNUZ", DType::F8E4M3FNUZ},
    {"F8_E5M2FNUZ", DType::F8E5M2FNUZ},
    {"F8_E8M0", DType::F8E8M0FNU},
    {"F4", DType::F4E2M1FNx2}};

static bool isListOfSizes(const json &value) {
  return value.is_array() && std::all_of(value.begin(), value.end(), [](const json &item) {
           return item.is_number_unsigned();
         });
}

static StoredTensor readEntry(const InputFile &file, const std::string &key, const json &entry,
                              uint64_t dataOffset) {
  const json &shape = entry.at("shape"), &offsets = entry.at("data_offsets");
  if (!isListOfSizes(shape) || !isListOfSizes(offsets) || offsets.size() != 2 ||
      offsets[0] > offsets[1])
    file.reject("the file is corrupt: tensor '{}' has an impossible shape or offsets", key);
  uint64_t begin = offsets[0], end = offsets[1];
  std::string_view data =
      file.slice(saturatingAdd(dataOffset, begin), end - begin, format("tensor '{}'", key));

  std::string name = entry.at("dtype");
  const auto *known = std::ranges::find(dtypeNames, name, [](auto pair) { return pair.first; });
  if (known == std::end(dtypeNames))
    return {.path = file.getPath(),
            .key = key,
            .obstacle = format("has the unsupported dtype {}", name)};
  HostType type{known->second, shape.get<std::vector<int64_t>>()};
  // The file counts 4-bit floats, and PyTorch their pairs.
  if (type.dtype == DType::F4E2M1FNx2) {
    if (type.sizes.empty() || type.sizes.back() % 2 != 0)
      return {.path = file.getPath(),
              .key = key,
              .obstacle = "has rows of an odd number of 4-bit floats"};
    type.sizes.back() /= 2;
  }
  if (getByteCountInFile(file, type) != data.size())
    file.reject("the file is corrupt: tensor '{}' is {} but has {}", key, type,
                countOf(data.size(), "byte"));
  return StoredTensor::inFile(file, key, data, type);
}

/// Of tensors that share their data, `save_model` and huggingface_hub store one, and note in the
/// metadata that each other key stands for it.
static void addTiedKeys(const json &header, const char *metadataKey,
                        std::vector<StoredTensor> &tensors) {
  auto metadata = header.find(metadataKey);
  if (metadata == header.end() || !metadata->is_object())
    return;
  std::map<std::string, size_t> places;
  for (size_t place = 0; place < tensors.size(); ++place)
    places.emplace(tensors[place].key, place);
  for (const auto &[key, value] : metadata->get_ref<const json::object_t &>()) {
    auto stored = value.is_string() ? places.find(value.get<std::string>()) : places.end();
    if (stored == places.end() || places.contains(key))
      continue;
    StoredTensor tied = tensors[stored->second];
    tied.key = key;
    tensors.push_back(std::move(tied));
  }
}

std::vector<StoredTensor> rushlight::readSafetensors(const InputFile &file) try {
  Cursor cursor(file, 0, "the safetensors header");
  json header = parseJson(file, cursor.take(cursor.read<uint64_t>()));
  std::vector<StoredTensor> tensors;
  for (const auto &[key, entry] : header.get_ref<const json::object_t &>())
    if (key != "__metadata__")
      tensors.push_back(readEntry(file, key, entry, cursor.getOffset()));
  addTiedKeys(header, "__metadata__", tensors);
  return tensors;
} catch (const json::exception &error) {
  file.reject("the safetensors header is corrupt: {}", error.what());
}

std::vector<StoredTensor> rushlight::readSafetensorsIndex(const InputFile &file) try {
  json index = parseJson(file, file.getBytes());
  auto shardByKey = index.at("weight_map").get<std::map<std::string, std::string>>();
  std::set<std::string> shards;
  for (const auto &[key, shard] : shardByKey)
    shards.insert(shard);
  std::vector<StoredTensor> tensors;
  for (const std::string &shard : shards)
    for (StoredTensor &tensor : readShard(openPart(file, shard)))
      if (auto listed = shardByKey.find(tensor.key);
          listed == shardByKey.end() || listed->second == shard)
        tensors.push_back(std::move(tensor));
  addTiedKeys(index, "metadata", tensors);
  return tensors;
} catch (const json::exception &error) {
  file.reject("this JSON is not a safetensors index: {}", error.what());
}

void rushlight::writeSafetensors(FileContents &file,
                                 std::vector<std::pair<std::string, HostTensor>> tensors) {
  // The format allows no gaps, so only this order keeps every tensor aligned.
  std::ranges::sort(tensors, std::greater(),
                    [](const auto &entry) { return getByteSize(entry.second.type.dtype); });
  json header = json::object();
  int64_t offset = 0;
  for (const auto &[key, tensor] : tensors) {
    const auto *known =
        std::ranges::find(dtypeNames, tensor.type.dtype, [](auto pair) { return pair.second; });
    std::vector<int64_t> shape = tensor.type.sizes;
    bool hasPairs = tensor.type.dtype == DType::F4E2M1FNx2;
    if (known == std::end(dtypeNames) || (hasPairs && shape.empty()))
      fail("safetensors cannot hold '{}', which is {}; write it to an .npy or .bin file", key,
           tensor.type);
    if (hasPairs)
      shape.back() *= 2;
    int64_t end = offset + tensor.type.getByteCount();
    header[key] = {{"dtype", known->first}, {"shape", shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  uint64_t length = alignUp(sizeof(length) + text.size(), bufferAlignment) - sizeof(length);
  text.resize(length, ' ');
  file.append(std::string(reinterpret_cast<const char *>(&length), sizeof(length)) + text);
  for (const auto &[key, tensor] : tensors)
    file.append(tensor);
}
