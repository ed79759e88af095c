#include "rushlight/Formats/WeightStore.h"

#include "rushlight/Support/Diagnostic.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

using namespace rushlight;

/// Searching takes time, and after this many the pattern is plain.
static constexpr int maxSuggestions = 20;

void WeightStore::addFile(const std::string &path, const std::string &scope) {
  InputFile file(path);
  if (file.getKind() == FileKind::Npy)
    file.reject("an npy file has no keys for weights; save them with numpy.savez or safetensors");
  std::set<std::string> paths = {path};
  for (const StoredTensor &tensor : readTensorFile(file)) {
    add(scope, tensor);
    paths.insert(tensor.path);
  }
  for (const std::string &read : paths)
    addOrigin(read);
}

void WeightStore::add(const std::string &scope, const StoredTensor &tensor) {
  entries.emplace(tensor.key, Entry{scope, tensor});
}

const StoredTensor *WeightStore::find(const std::string &scope, const std::string &key) const {
  for (auto [entry, end] = entries.equal_range(key); entry != end; ++entry)
    if (entry->second.scope.empty() || entry->second.scope == scope)
      return &entry->second.tensor;
  return nullptr;
}

std::optional<HostType> WeightStore::findType(const std::string &key) const {
  const StoredTensor *stored = find("", key);
  return stored ? stored->type : std::nullopt;
}

/// The type as which to read a weight's bytes.
static HostType chooseType(const WeightSpec &weight, const StoredTensor &stored) {
  bool isUnsigned = weight.isSignless && stored.type && stored.type->dtype == DType::U8;
  return {isUnsigned ? DType::U8 : weight.type.dtype, weight.type.sizes};
}

HostTensor WeightStore::load(const WeightSpec &weight) const {
  const StoredTensor *stored = find(weight.scope, weight.key);
  RUSHLIGHT_ASSERT(stored);
  return {weight.type, stored->load(chooseType(weight, *stored)).data};
}

static size_t getEditDistance(std::string_view lhs, std::string_view rhs) {
  std::vector<size_t> row(rhs.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : lhs) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); ++at)
      diagonal = std::exchange(
          row[at], std::min({row[at] + 1, row[at - 1] + 1, diagonal + (letter != rhs[at - 1])}));
  }
  return row.back();
}

/// The candidate that differs from `key` by a prefix, such as `model.`, or by the fewest letters.
static std::string_view findSimilarKey(std::string_view key,
                                       const std::vector<std::string_view> &candidates) {
  std::string_view best;
  size_t bestDistance = key.size() / 4 + 2;
  for (std::string_view candidate : candidates) {
    bool differsByPrefix = key.ends_with(candidate) || candidate.ends_with(key);
    size_t distance = differsByPrefix ? 0 : getEditDistance(key, candidate);
    if (distance < bestDistance)
      std::tie(best, bestDistance) = std::pair(candidate, distance);
  }
  return best;
}

std::vector<std::string_view>
WeightStore::getUnusedKeys(const std::vector<WeightSpec> &weights) const {
  std::set<std::string_view> keys;
  for (const auto &[key, entry] : entries)
    keys.insert(key);
  for (const WeightSpec &weight : weights)
    keys.erase(weight.key);
  return {keys.begin(), keys.end()};
}

static std::string describeFault(const WeightSpec &weight, std::string_view fault) {
  return format("{}{}error: weight '{}'{} ({}) {}", weight.location,
                weight.location.empty() ? "" : ": ", weight.key,
                weight.scope.empty() ? "" : format(" of scope '{}'", weight.scope), weight.type,
                fault);
}

void WeightStore::check(const std::vector<WeightSpec> &weights, std::string_view advice) const {
  std::vector<std::string_view> unusedKeys = getUnusedKeys(weights);
  int64_t missingCount = 0;
  auto explainAbsence = [&](const std::string &key) -> std::string {
    if (auto other = entries.find(key); other != entries.end())
      return format("; {} has it, but was given the scope '{}'", other->second.tensor.path,
                    other->second.scope);
    std::string similar(missingCount <= maxSuggestions ? findSimilarKey(key, unusedKeys) : "");
    if (similar.empty())
      return "";
    const StoredTensor &stored = entries.find(similar)->second.tensor;
    return format("; {} has '{}'{}", stored.path, similar,
                  stored.obstacle.empty() ? "" : ", which " + stored.obstacle);
  };

  std::vector<std::string> lines;
  for (const WeightSpec &weight : weights) {
    const StoredTensor *stored = find(weight.scope, weight.key);
    if (!stored) {
      ++missingCount;
      lines.push_back(describeFault(weight, "is missing" + explainAbsence(weight.key)));
    } else if (std::string mismatch = stored->explainMismatch(chooseType(weight, *stored));
               !mismatch.empty()) {
      lines.push_back(
          describeFault(weight, format("does not fit: in {} it {}", stored->path, mismatch)));
    }
  }
  if (lines.size() > missingCount)
    lines.emplace_back("note: weights are never converted or reshaped; save them with the types "
                       "that the program declares");
  if (missingCount > 0)
    lines.push_back(format("note: {} missing; {}", countOf(missingCount, "weight"), advice));
  if (!lines.empty())
    throw DiagnosticError(ErrorKind::Other, join(lines, "\n"));
}
