#pragma once

#include "rushlight/Runtime/Files/TensorFile.h"
#include "rushlight/Runtime/Signature.h"

#include <map>

namespace rushlight {

/// The weights in several files. Keys match exactly, and the first file that has a key wins.
class WeightStore {
public:
  /// A file with an empty scope serves every scope. Throws Error.
  void addFile(const std::string &path, const std::string &scope = "");
  void add(const std::string &scope, const StoredTensor &tensor);

  bool contains(const WeightSpec &weight) const { return find(weight.scope, weight.key); }

  /// The type that a file without a scope gives to `key`.
  std::optional<HostType> findType(const std::string &key) const;

  /// Throws one Error that lists every weight that is missing or has another type. If any is
  /// missing, the message ends with `advice`.
  void check(const std::vector<WeightSpec> &weights, std::string_view advice) const;

  /// A private copy of a weight that `check` accepts. Dropping it gives its memory back.
  HostTensor load(const WeightSpec &weight) const;

private:
  struct Entry {
    std::string scope;
    StoredTensor tensor;
  };

  const StoredTensor *find(const std::string &scope, const std::string &key) const;
  std::vector<std::string_view> getUnusedKeys(const std::vector<WeightSpec> &weights) const;

  std::multimap<std::string, Entry> entries;
};

} // namespace rushlight
