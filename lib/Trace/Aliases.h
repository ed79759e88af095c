#pragma once

#include "CoreGraph.h"
#include "Values.h"

namespace rushlight::trace {

/// Says that two tensors with storages of their own may be one in PyTorch, as the result of a
/// branch may be a tensor from before it.
struct Link {
  Tensor first, second;
  SymBool when;
  /// Whether they then have the same elements in the same places, and do not merely overlap.
  bool isExact;
};

/// Keeps linked tensors in step. A write reaches the other end of an exact link; at the other end
/// of any other it leaves a value that fails the call if it is ever used.
class Aliases {
public:
  explicit Aliases(CoreGraph &graph) : graph(graph) {}

  void add(Link link);
  const std::vector<Link> &getLinks() const { return links; }
  /// Replaces all links. Their tensors must be in step already.
  void reset(std::vector<Link> replacement);

  /// The links of a tensor's storage, each turned so that this storage is `first`.
  std::vector<Link> getLinksOf(const Tensor &tensor) const;

  /// Repeats along the links the writes that have happened since it was last called.
  void propagateWrites();

  /// Forbids changes to a list or dict that may alias another, as those are not kept in step.
  void freeze(const Value &container);
  bool isFrozen(const Value &container) const;

private:
  /// What a linked storage held when writes were last propagated.
  struct Snapshot {
    Tensor root;
    Node contents;
  };

  void propagateFrom(const Tensor &written, SymBool when, bool isExact,
                     std::vector<const void *> &path);

  CoreGraph &graph;
  std::vector<Link> links;
  llvm::MapVector<const void *, Snapshot> snapshots;
  llvm::DenseMap<const void *, Value> frozen;
  int64_t updateCount = 0;
};

/// The address that stands for a tensor's storage.
inline const void *getStorage(const Tensor &tensor) { return tensor.getRoot().getIdentity(); }

} // namespace rushlight::trace
