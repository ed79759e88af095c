#pragma once

#include "rushlight/Formats/TensorFile.h"
#include "rushlight/Runtime/Signature.h"

#include <map>
#include <set>

namespace rushlight {

/// The weights in several files. Keys match exactly, and the first file that has a key wins.
class WeightStore {
public:
  struct Entry {
    std::string scope;
    StoredTensor tensor;
  };

  /// A file with an empty scope serves every scope. Throws Error.
  void addFile(const std::string &path, const std::string &scope = "");
  void add(const std::string &scope, const StoredTensor &tensor);

  /// The files that were added and those that they brought in, as `findOrigin` gives them.
  const std::set<std::string> &getOrigins() const { return origins; }
  void addOrigin(const std::string &path) { origins.insert(findOrigin(path)); }

  const std::multimap<std::string, Entry> &getEntries() const { return entries; }

  const StoredTensor *find(const std::string &scope, const std::string &key) const;
  bool contains(const WeightSpec &weight) const { return find(weight.scope, weight.key); }

  /// The type that a file without a scope gives to `key`.
  std::optional<HostType> findType(const std::string &key) const;

  /// Throws one Error that lists every weight that is missing or has another type. If any is
  /// missing, the message ends with `advice`.
  void check(const std::vector<WeightSpec> &weights, std::string_view advice) const;

  /// A private copy of a weight that `check` accepts. Dropping it gives its memory back.
  HostTensor load(const WeightSpec &weight) const;

private:
  std::vector<std::string_view> getUnusedKeys(const std::vector<WeightSpec> &weights) const;

  std::multimap<std::string, Entry> entries;
  std::set<std::string> origins;
};

} // namespace rushlight
