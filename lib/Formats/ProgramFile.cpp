/// A `.rush` file is a header, a JSON manifest, and the sections that the manifest points at. Every
/// later release must read what this one writes: add keys, but never change the meaning of one.
#include "rushlight/Formats/ProgramFile.h"

#include "Json.h"
#include "PlanBytes.h"
#include "Readers.h"
#include "rushlight/Formats/Release.h"
#include "rushlight/Runtime/Abi.h"

#include <zlib.h>

#include <cstring>
#include <set>

using namespace rushlight;
using nlohmann::json;

static constexpr uint32_t formatVersion = 1;
static constexpr uint64_t sectionAlignment = 64;

/// `build.abi` is a string, as the readers of release 0.1.0 require.
static json encodeAbi() { return std::to_string(abiVersion); }

static uint32_t computeChecksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef *>(bytes.data()), bytes.size());
}

static std::string print(const json &value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

static json encode(const HostType &type) {
  return {{"dtype", toString(type.dtype)}, {"sizes", type.sizes}};
}

static json encode(const BuildOptions &options) {
  json inputTypes = json::array(), weightTypes = json::object();
  for (const auto &[number, type] : options.inputTypes)
    inputTypes.push_back({{"input", number}, {"type", encode(type)}});
  for (const auto &[key, type] : options.weightTypes)
    weightTypes[key] = type ? encode(*type) : json();
  return {{"functions", options.functions},
          {"optimize", options.optimize},
          {"cpu", options.cpu},
          {"gpu", options.gpu},
          {"tf32", options.allowsTf32.value_or(false)},
          {"int8_activations", options.roundsActivations.value_or(false)},
          {"salvage", options.salvage},
          {"returns", options.returns},
          {"input_types", inputTypes},
          {"weight_types", weightTypes},
          {"points_at_origins", options.pointsAtOrigins},
          {"nth_module", options.moduleNumber}};
}

std::string rushlight::toString(const BuildOptions &options) {
  auto [rank, rankCount, sharesResults, mayRunAlone] = options.placement;
  return print({encode(options), rank, rankCount, sharesResults, mayRunAlone});
}

Source Source::copy(std::string name, std::string_view bytes) {
  Buffer data = allocateBuffer(bytes.size() + 1);
  *std::ranges::copy(bytes, reinterpret_cast<char *>(data.get())).out = 0;
  return {std::move(name), std::move(data), bytes.size()};
}

EmbeddedWeight EmbeddedWeight::inMemory(std::string scope, std::string key,
                                        const HostTensor &tensor) {
  return {std::move(scope),
          {.path = "the given arrays",
           .key = std::move(key),
           .type = tensor.type,
           .byteCount = tensor.type.getByteCount(),
           .read = [data = tensor.data](int64_t) { return data; }}};
}

namespace {
class Reader {
public:
  explicit Reader(const InputFile &file) : file(file) {}
  ProgramFile read(bool takesCode);

private:
  json readManifest();
  HostType readType(const json &type) const;
  BuildOptions readOptions(const json &options) const;
  EmbeddedWeight readWeight(const json &weight) const;
  StoredTensor readAttachment(const std::string &name, const json &section) const;
  StoredTensor deferSection(const json &section, const std::string &what, const std::string &key,
                            const HostType &type) const;
  Plan readPlan(const json &build) const;
  std::string_view locate(const json &section, std::string_view what) const;
  std::string_view readSection(const json &section, std::string_view what) const;

  const InputFile &file;
  uint64_t sectionsStart = 0;
};
} // namespace

static void verify(const InputFile &file, std::string_view bytes, uint32_t checksum,
                   std::string_view what) {
  if (computeChecksum(bytes) != checksum)
    file.reject("the file is corrupt: {} does not match its checksum", what);
}

json Reader::readManifest() {
  Cursor cursor(file, 0, "the header");
  if (cursor.take(rushMagic.size()) != rushMagic)
    file.reject("this is not a .rush file");
  if (auto version = cursor.read<uint32_t>(); version != formatVersion)
    file.reject("the file has format version {}, but Rushlight {} reads only version {}; use a "
                "later release",
                version, thisRelease.version, formatVersion);
  auto checksum = cursor.read<uint32_t>();
  std::string_view text = cursor.take(cursor.read<uint64_t>());
  verify(file, text, checksum, "the manifest");
  sectionsStart = alignUp(cursor.getOffset(), sectionAlignment);
  return parseJson(file, text);
}

std::string_view Reader::locate(const json &section, std::string_view what) const {
  return file.slice(saturatingAdd(sectionsStart, section.at("offset").get<uint64_t>()),
                    section.at("length").get<uint64_t>(), what);
}

std::string_view Reader::readSection(const json &section, std::string_view what) const {
  std::string_view bytes = locate(section, what);
  verify(file, bytes, section.at("crc32").get<uint32_t>(), what);
  return bytes;
}

HostType Reader::readType(const json &type) const {
  auto name = type.at("dtype").get<std::string>();
  std::optional<DType> dtype = parseDType(name);
  if (!dtype)
    file.reject("the dtype '{}' is unknown; use a later release of Rushlight", name);
  return {*dtype, type.at("sizes").get<std::vector<int64_t>>()};
}

BuildOptions Reader::readOptions(const json &options) const {
  BuildOptions result;
  options.at("functions").get_to(result.functions);
  options.at("optimize").get_to(result.optimize);
  options.at("cpu").get_to(result.cpu);
  // Files of the first release lack these three.
  result.gpu = options.value("gpu", "");
  result.allowsTf32 = options.value("tf32", false);
  result.roundsActivations = options.value("int8_activations", false);
  options.at("salvage").get_to(result.salvage);
  options.at("returns").get_to(result.returns);
  options.at("points_at_origins").get_to(result.pointsAtOrigins);
  options.at("nth_module").get_to(result.moduleNumber);
  for (const json &entry : options.at("input_types"))
    result.inputTypes[entry.at("input").get<int>()] = readType(entry.at("type"));
  for (const auto &[key, type] : options.at("weight_types").get_ref<const json::object_t &>())
    result.weightTypes[key] = type.is_null() ? std::nullopt : std::optional(readType(type));
  return result;
}

StoredTensor Reader::deferSection(const json &section, const std::string &what,
                                  const std::string &key, const HostType &type) const {
  std::string_view bytes = locate(section, what);
  StoredTensor tensor = StoredTensor::inFile(file, key, bytes, type);
  tensor.read = [read = tensor.read, file = file, what, bytes,
                 checksum = section.at("crc32").get<uint32_t>()](int64_t alignment) {
    Buffer data = read(alignment);
    // The weight's own mapping stays untouched, as a gather needs few of its pages.
    verify(file, bytes, checksum, what);
    file.releasePages();
    return data;
  };
  return tensor;
}

EmbeddedWeight Reader::readWeight(const json &weight) const {
  auto key = weight.at("key").get<std::string>();
  return {weight.at("scope").get<std::string>(),
          deferSection(weight.at("section"), format("weight '{}'", key), key,
                       readType(weight.at("type")))};
}

StoredTensor Reader::readAttachment(const std::string &name, const json &section) const {
  std::string what = format("attachment '{}'", name);
  return deferSection(section, what, name, {DType::U8, {int64_t(locate(section, what).size())}});
}

Plan Reader::readPlan(const json &build) const {
  std::string_view structure = readSection(build.at("plan"), "the plan");
  std::string_view literals = readSection(build.at("literals"), "the data of the literals");
  try {
    return decodePlan(structure, literals);
  } catch (const Error &error) {
    if (error.kind == ErrorKind::OutOfMemory)
      throw;
    file.reject("the plan is corrupt: {}", error.what());
  }
}

ProgramFile Reader::read(bool takesCode) {
  const json manifest = readManifest();
  const json &source = manifest.at("source"), &build = manifest.at("build");
  ProgramFile program{Source::copy(source.at("name").get<std::string>(),
                                   readSection(source.at("section"), "the source")),
                      readOptions(source.at("options"))};
  for (const json &weight : manifest.at("weights"))
    program.weights.push_back(readWeight(weight));
  if (manifest.contains("python"))
    program.pythonInterface = print(manifest.at("python"));
  if (manifest.contains("attachments"))
    for (const auto &[name, section] : manifest.at("attachments").get_ref<const json::object_t &>())
      program.attachments.emplace(name, readAttachment(name, section));

  if (takesCode && build.at("abi") == encodeAbi()) {
    program.compiled = {readPlan(build),
                        std::string(readSection(build.at("code"), "the machine code"))};
    build.at("architecture").get_to(program.requirements.architecture);
    build.at("features").get_to(program.requirements.features);
    build.at("input_names").get_to(program.inputNames);
  }
  file.releasePages();
  file.requireUnchanged();
  return program;
}

ProgramFile rushlight::readRushFile(const InputFile &file, bool takesCode) try {
  return Reader(file).read(takesCode);
} catch (const json::exception &error) {
  file.reject("the manifest is corrupt: {}", error.what());
}

namespace {
/// Lays sections out one after another.
class Sections {
public:
  json add(const Buffer &data, uint64_t length) {
    uint64_t offset = alignUp(end, sectionAlignment);
    pieces.push_back({offset - end, {{DType::U8, {int64_t(length)}}, data}});
    end = offset + length;
    return {{"offset", offset},
            {"length", length},
            {"crc32", computeChecksum({reinterpret_cast<const char *>(data.get()), length})}};
  }

  json add(std::string bytes) {
    auto owner = std::make_shared<std::string>(std::move(bytes));
    return add({owner, reinterpret_cast<std::byte *>(owner->data())}, owner->size());
  }

  void appendTo(FileContents &file) const {
    for (const auto &[padding, bytes] : pieces) {
      file.append(std::string(padding, 0));
      file.append(bytes);
    }
  }

private:
  std::vector<std::pair<uint64_t, HostTensor>> pieces;
  uint64_t end = 0;
};
} // namespace

template <typename Integer>
static std::string toBytes(Integer value) {
  return {reinterpret_cast<const char *>(&value), sizeof(value)};
}

void rushlight::writeRushFile(FileContents &file, const ProgramFile &program) {
  Sections sections;
  json manifest = {{"source",
                    {{"name", program.source.name},
                     {"options", encode(program.options)},
                     {"section", sections.add(program.source.data, program.source.size)}}},
                   {"build", {{"abi", ""}}},
                   {"weights", json::array()}};
  if (program.compiled) {
    auto [structure, literals] = encodePlan(program.compiled->plan);
    manifest["build"] = {{"release", thisRelease.version},
                         {"abi", encodeAbi()},
                         {"architecture", program.requirements.architecture},
                         {"features", program.requirements.features},
                         {"input_names", program.inputNames},
                         {"plan", sections.add(std::move(structure))},
                         {"literals", sections.add(std::move(literals))},
                         {"code", sections.add(program.compiled->machineCode)}};
  }
  for (const auto &[scope, stored] : program.weights) {
    HostTensor tensor = stored.load();
    manifest["weights"].push_back({{"scope", scope},
                                   {"key", stored.key},
                                   {"type", encode(tensor.type)},
                                   {"section", sections.add(tensor.data, stored.byteCount)}});
  }
  if (!program.pythonInterface.empty())
    manifest["python"] = json::parse(program.pythonInterface);
  for (const auto &[name, stored] : program.attachments)
    manifest["attachments"][name] = sections.add(stored.load().data, stored.byteCount);

  std::string text = print(manifest);
  std::string header = std::string(rushMagic) + toBytes(formatVersion) +
                       toBytes(computeChecksum(text)) + toBytes(uint64_t(text.size())) + text;
  header.resize(alignUp(header.size(), sectionAlignment));
  file.append(std::move(header));
  sections.appendTo(file);
}

std::vector<EmbeddedWeight> rushlight::collectWeights(const Plan &plan,
                                                      const WeightSource &source) {
  std::vector<EmbeddedWeight> weights;
  std::map<std::pair<std::string, std::string>, HostType> types;
  for (const WeightSpec &weight : plan.weights) {
    auto [entry, isNew] = types.try_emplace({weight.scope, weight.key}, weight.type);
    if (isNew)
      weights.push_back(EmbeddedWeight::inMemory(weight.scope, weight.key, source(weight)));
    else if (entry->second != weight.type)
      fail("weight '{}' is used as both {} and {}, so it must stay in its own file", weight.key,
           entry->second, weight.type);
  }
  return weights;
}

void rushlight::writeWeights(FileContents &file, const std::vector<EmbeddedWeight> &weights) {
  std::vector<std::pair<std::string, HostTensor>> tensors;
  std::set<std::string> keys;
  for (const EmbeddedWeight &weight : weights) {
    if (!keys.insert(weight.tensor.key).second)
      fail("several scopes have a weight '{}', which one safetensors file cannot tell apart",
           weight.tensor.key);
    tensors.emplace_back(weight.tensor.key, weight.tensor.load());
  }
  writeSafetensors(file, std::move(tensors));
}
