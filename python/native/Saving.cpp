#include "Saving.h"

#include "rushlight/Formats/Saving.h"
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

void python::save(ProgramFile file, const Weights &weights, const WeightSource &source,
                  const std::string &path,
                  const std::optional<std::vector<std::string>> &embeddedKeys,
                  const std::optional<std::string> &externalizedPath) {
  if (file.compiled->plan.rankCount > 1)
    fail("this process holds only a part of the program; save it without mpirun");
  auto requireNoOrigin = [&](const std::string &target) {
    if (isOrigin(target, file, weights.store))
      fail("writing {} would overwrite the program or its weights", target);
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
  std::vector<EmbeddedWeight> embedded = collectWeights(inside, source), externalized;
  if (externalizedPath)
    externalized = collectWeights(outside, source);
  // The file may have gained weights since it was loaded, by an earlier save.
  if (isInPlace)
    keepOwnWeights(openProgram(path).weights, weights.store,
                   externalizedPath ? externalized : embedded);
  file.weights = std::move(embedded);
  stripFolders(file);

  OutputFiles files;
  if (externalizedPath)
    writeWeights(files.create(*externalizedPath), externalized);
  writeRushFile(files.create(path), file);
  files.commit();
}

nb::tuple python::getFileState(ProgramFile file) {
  file.weights.clear();
  FileContents contents;
  writeRushFile(contents, file);
  std::string bytes;
  for (const auto &[data, length] : contents.getPieces())
    bytes.append(reinterpret_cast<const char *>(data.get()), length);
  return nb::make_tuple(nb::bytes(bytes.data(), bytes.size()), file.origin);
}

void python::setFileState(ProgramFile *file, const nb::tuple &state) {
  auto [bytes, origin] = nb::cast<std::pair<nb::bytes, std::string>>(state);
  new (file) ProgramFile(readRushFile(InputFile("the pickle", {bytes.c_str(), bytes.size()})));
  file->origin = origin;
}

namespace {
using TypeState = std::optional<std::pair<std::string, std::vector<int64_t>>>;
/// Scope, key, path, type, `mayLackLeadingOnes`, obstacle and data.
using WeightState =
    std::tuple<std::string, std::string, std::string, TypeState, bool, std::string, nb::bytes>;
} // namespace

static nb::bytes readBytes(const StoredTensor &tensor) {
  if (!tensor.obstacle.empty())
    return nb::bytes("");
  Buffer data = tensor.read(/*alignment=*/1);
  MappedFiles origin;
  origin.add(data);
  nb::bytes bytes;
  origin.read([&] { bytes = nb::bytes(data.get(), tensor.byteCount); });
  return bytes;
}

nb::tuple python::getWeightsState(const Weights &weights) {
  std::vector<WeightState> states;
  for (const auto &[key, entry] : weights.store.getEntries()) {
    const StoredTensor &tensor = entry.tensor;
    TypeState type;
    if (tensor.type)
      type.emplace(toString(tensor.type->dtype), tensor.type->sizes);
    states.emplace_back(entry.scope, key, tensor.path, type, tensor.mayLackLeadingOnes,
                        tensor.obstacle, readBytes(tensor));
  }
  return nb::make_tuple(states, weights.store.getOrigins(), weights.seed);
}

void python::setWeightsState(Weights *weights, const nb::tuple &state) {
  auto [states, origins, seed] = nb::cast<
      std::tuple<std::vector<WeightState>, std::set<std::string>, std::optional<uint64_t>>>(state);
  Weights restored{.seed = seed};
  for (const auto &[scope, key, path, type, mayLackLeadingOnes, obstacle, bytes] : states) {
    Buffer data = allocateBuffer(bytes.size());
    std::memcpy(data.get(), bytes.data(), bytes.size());
    StoredTensor tensor{path,
                        key,
                        std::nullopt,
                        int64_t(bytes.size()),
                        obstacle,
                        [data](int64_t) { return data; },
                        mayLackLeadingOnes};
    if (type)
      tensor.type = {parseDType(type->first).value(), type->second};
    restored.store.add(scope, tensor);
  }
  for (const std::string &origin : origins)
    restored.store.addOrigin(origin);
  new (weights) Weights(std::move(restored));
}
