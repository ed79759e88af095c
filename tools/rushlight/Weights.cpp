#include "Weights.h"

#include "Console.h"
#include "Elements.h"
#include "rushlight/Runtime/WatchedFile.h"

#include <filesystem>
#include <iostream>
#include <unistd.h>

using namespace rushlight;
using namespace rushlight::tool;

Weights::Weights(const std::vector<std::string> &specs, std::optional<uint64_t> seed, bool preloads,
                 ThreadPool &pool)
    : preloads(preloads) {
  if (seed)
    random.emplace(*seed, pool);
  for (const std::string &spec : specs) {
    // Checkpoints often have names such as `epoch=3.safetensors`.
    std::error_code ignored;
    size_t equals = std::filesystem::exists(spec, ignored) ? spec.npos : spec.find('=');
    std::string path = spec.substr(equals + 1);
    if (path.empty())
      fail(ErrorKind::Usage, "--parameters={}: the file's name is missing", spec);
    store.addFile(path, equals == spec.npos ? "" : spec.substr(0, equals));
  }
}

void Weights::addEmbedded(const ProgramFile &program) {
  for (const auto &[scope, tensor] : program.weights)
    store.add(scope, tensor);
}

void Weights::check(const std::vector<WeightSpec> &weights) const {
  std::vector<WeightSpec> required, madeUp;
  for (const WeightSpec &weight : weights)
    (random && !store.contains(weight) ? madeUp : required).push_back(weight);
  store.check(required, "name a file with --parameters=FILE, or use --random-weights");
  if (!madeUp.empty() && !store.getOrigins().empty())
    printNote(format("the files lack {} of {}, such as '{}'; those are random", madeUp.size(),
                     countOf(weights.size(), "weight"), madeUp.front().key),
              /*isOwn=*/true);
}

HostTensor Weights::load(const WeightSpec &weight) const {
  if (random && !store.contains(weight))
    return random->makeWeight(weight);
  HostTensor tensor = store.load(weight);
  if (preloads) {
    MappedFiles origin;
    origin.add(tensor.data);
    origin.read([&] { tensor = copyToFreshMemory(tensor); });
  }
  return tensor;
}

static constexpr std::string_view clearLine = "\r\033[K";

LoadingProgress::LoadingProgress(const std::vector<WeightSpec> &weights) {
  for (const WeightSpec &weight : weights)
    totalBytes += weight.type.getByteCount();
}

LoadingProgress::~LoadingProgress() {
  if (isShown)
    std::cerr << clearLine;
}

void LoadingProgress::begin(const WeightSpec &weight) {
  constexpr int64_t megabyte = 1000000;
  if (Clock::now() >= nextUpdate && isatty(STDERR_FILENO)) {
    std::cerr << format("{}Loading weights: {} of {} MB", clearLine, loadedBytes / megabyte,
                        totalBytes / megabyte);
    nextUpdate = Clock::now() + std::chrono::milliseconds(100);
    isShown = true;
  }
  loadedBytes += weight.type.getByteCount();
}
