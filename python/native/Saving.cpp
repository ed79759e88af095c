#include "Saving.h"

#include "rushlight/Formats/Saving.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"
#include "rushlight/Runtime/WatchedFile.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>

using namespace rushlight;
using namespace rushlight::python;
namespace nb = nanobind;

void python::save(const Session &session, const std::string &path,
                  const std::optional<std::vector<std::string>> &embeddedKeys,
                  const std::optional<std::string> &externalizedPath,
                  const std::function<void(const WeightSpec &)> &beforeWeight) {
  ProgramFile file = session.file;
  BoundWeights weights = session.bindWeights();
  if (file.compiled->plan.rankCount > 1)
    fail("this process holds only a part of the program; save it without mpirun");
  auto requireNoOrigin = [&](const std::string &target) {
    if (isOrigin(target, file, weights.getStore()))
      fail(ErrorKind::Usage, "writing {} would overwrite the program or its weights", target);
  };
  bool isInPlace = isOwnRushFile(path, file);
  if (!isInPlace)
    requireNoOrigin(path);
  if (externalizedPath)
    requireNoOrigin(*externalizedPath);

  Plan inside, outside;
  for (const WeightSpec &weight : file.compiled->plan.weights)
    (!embeddedKeys || std::ranges::count(*embeddedKeys, weight.key) ? inside : outside)
        .weights.push_back(weight);
  ThreadPool pool(1);
  auto source = [&](const WeightSpec &weight) {
    beforeWeight(weight);
    return weights.load(weight, pool);
  };
  std::vector<EmbeddedWeight> embedded = collectWeights(inside, source), externalized;
  if (externalizedPath)
    externalized = collectWeights(outside, source);
  if (isInPlace) {
    requireOwnConstants(path, file);
    // The file may have gained weights since it was loaded, by an earlier save.
    keepOwnWeights(openProgram(path).weights, weights.getStore(),
                   externalizedPath ? externalized : embedded);
  }
  file.weights = std::move(embedded);
  stripFolders(file);

  OutputFiles files;
  if (externalizedPath)
    writeWeights(files.create(*externalizedPath), externalized);
  writeRushFile(files.create(path), file);
  files.commit();
}

namespace {
using TypeState = std::optional<std::pair<std::string, std::vector<int64_t>>>;
/// Scope, key, path, type, `mayLackLeadingOnes`, obstacle and data.
using WeightState =
    std::tuple<std::string, std::string, std::string, TypeState, bool, std::string, nb::bytes>;
} // namespace

/// Throws Error if the data is mapped from a file that has changed.
static void appendData(std::string &bytes, const Buffer &data, int64_t length) {
  MappedFiles origin;
  origin.add(data);
  origin.read([&] { bytes.append(reinterpret_cast<const char *>(data.get()), length); });
}

void python::attach(Session &session, const std::string &name, const nb::bytes &contents) {
  HostTensor tensor{{DType::U8, {int64_t(contents.size())}}, allocateBuffer(contents.size())};
  std::memcpy(tensor.data.get(), contents.data(), contents.size());
  session.file.attachments[name] = EmbeddedWeight::inMemory("", name, tensor).tensor;
}

nb::bytes python::readAttachment(const Session &session, const std::string &name) {
  const StoredTensor &stored = session.file.attachments.at(name);
  std::string bytes;
  appendData(bytes, stored.load().data, stored.byteCount);
  return nb::bytes(bytes.data(), bytes.size());
}

static nb::bytes encodeFile(const ProgramFile &file) {
  FileContents contents;
  writeRushFile(contents, file);
  std::string bytes;
  for (const auto &[data, length] : contents.getPieces())
    appendData(bytes, data, length);
  return nb::bytes(bytes.data(), bytes.size());
}

static WeightState encodeWeight(const WeightStore::Entry &entry) {
  const StoredTensor &tensor = entry.tensor;
  TypeState type;
  if (tensor.type)
    type.emplace(toString(tensor.type->dtype), tensor.type->sizes);
  std::string bytes;
  if (tensor.obstacle.empty())
    appendData(bytes, tensor.read(/*alignment=*/1), tensor.byteCount);
  return {entry.scope,
          tensor.key,
          tensor.path,
          type,
          tensor.mayLackLeadingOnes,
          tensor.obstacle,
          nb::bytes(bytes.data(), bytes.size())};
}

static WeightStore::Entry decodeWeight(const WeightState &state) {
  const auto &[scope, key, path, type, mayLackLeadingOnes, obstacle, bytes] = state;
  Buffer data = allocateBuffer(bytes.size());
  std::memcpy(data.get(), bytes.data(), bytes.size());
  StoredTensor tensor{.path = path,
                      .key = key,
                      .byteCount = int64_t(bytes.size()),
                      .obstacle = obstacle,
                      .read = [data](int64_t) { return data; },
                      .mayLackLeadingOnes = mayLackLeadingOnes};
  if (type)
    tensor.type = {parseDType(type->first).value(), type->second};
  return {scope, std::move(tensor)};
}

nb::tuple python::getState(const Session &session) {
  std::vector<WeightState> weights;
  for (const auto &[key, entry] : session.givenWeights.getEntries())
    weights.push_back(encodeWeight(entry));
  return nb::make_tuple(encodeFile(session.file), session.file.origin, weights,
                        session.givenWeights.getOrigins(), session.weightOptions.randomSeed,
                        session.weightOptions.advice);
}

void python::setState(Session *session, const nb::tuple &state) {
  auto [bytes, origin, weights, weightOrigins, randomSeed, advice] =
      nb::cast<std::tuple<nb::bytes, std::string, std::vector<WeightState>, std::set<std::string>,
                          std::optional<uint64_t>, std::string>>(state);
  Session restored(readRushFile(InputFile("the pickle", {bytes.c_str(), bytes.size()})),
                   {.randomSeed = randomSeed, .advice = advice});
  restored.file.origin = origin;
  for (const WeightState &weight : weights) {
    auto [scope, tensor] = decodeWeight(weight);
    restored.givenWeights.add(scope, tensor);
  }
  for (const std::string &path : weightOrigins)
    restored.givenWeights.addOrigin(path);
  new (session) Session(std::move(restored));
}
