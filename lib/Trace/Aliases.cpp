#include "Aliases.h"

#include "Failure.h"

namespace rushlight::trace {

static constexpr int64_t maxUpdatesPerWrite = 2000;

void Aliases::add(Link link) {
  if (link.when.isFalse())
    return;
  for (const Tensor &root : {link.first.getRoot(), link.second.getRoot()})
    snapshots.try_emplace(root.getIdentity(), Snapshot{root, root.read()});
  links.push_back(std::move(link));
}

void Aliases::reset(std::vector<Link> replacement) {
  links.clear();
  snapshots.clear();
  for (Link &link : replacement)
    add(std::move(link));
}

std::vector<Link> Aliases::getLinksOf(const Tensor &tensor) const {
  std::vector<Link> found;
  const void *storage = getStorage(tensor);
  for (const Link &link : links)
    if (getStorage(link.first) == storage)
      found.push_back(link);
    else if (getStorage(link.second) == storage)
      found.push_back({link.second, link.first, link.when, link.isExact});
  return found;
}

static void copyIf(CoreGraph &graph, SymBool when, const Tensor &from, const Tensor &to) {
  if (eq(from.getElementCount(), to.getElementCount()).isFalse())
    return;
  Node fresh = from.read(), old = to.read();
  to.write(
      graph.choose(when, [&] { return graph.reshape(fresh, to.getSizes()); }, [&] { return old; }));
}

/// Makes any later use of the storage fail the call if `when` holds. Its new contents equal the
/// old, but depend on a guard.
static void poisonIf(CoreGraph &graph, SymBool when, const Tensor &root) {
  Node zero = graph.constant(DType::I64, 0), old = root.read();
  Node guarded = graph.guard(zero, toTensor(!when).read(),
                             {"this writes to memory that another tensor shares by way of a "
                              "run-time loop, branch or list, which is not supported if that "
                              "tensor is used afterwards; clone one of the two"});
  Node always = graph.expand(graph.map(MapKind::Equal, {guarded, zero}), root.getSizes());
  root.write(graph.map(MapKind::Select, {always, old, old}));
}

/// Follows every path of links, since only at run time is it known which of them hold.
void Aliases::propagateFrom(const Tensor &written, SymBool when, bool isExact,
                            std::vector<const void *> &path) {
  path.push_back(getStorage(written));
  for (const Link &link : getLinksOf(written)) {
    SymBool both = when && link.when;
    if (both.isFalse() || llvm::is_contained(path, getStorage(link.second)))
      continue;
    if (++updateCount > maxUpdatesPerWrite)
      failAtLimit("this writes to a tensor that may be any of too many others; clone it first");
    if (isExact && link.isExact)
      copyIf(graph, both, link.first, link.second);
    else
      poisonIf(graph, both, link.second.getRoot());
    propagateFrom(link.second, both, isExact && link.isExact, path);
  }
  path.pop_back();
}

void Aliases::propagateWrites() {
  std::vector<Tensor> written;
  for (const Snapshot &entry : llvm::make_second_range(snapshots))
    if (entry.root.wasWritten() && entry.root.read() != entry.contents)
      written.push_back(entry.root);
  if (written.empty())
    return;
  updateCount = 0;
  std::vector<const void *> path;
  for (const Tensor &root : written)
    propagateFrom(root, true, /*isExact=*/true, path);
  for (Snapshot &entry : llvm::make_second_range(snapshots))
    entry.contents = entry.root.read();
}

void Aliases::freeze(const Value &container) {
  frozen.try_emplace(getIdentity(container), container);
}

bool Aliases::isFrozen(const Value &container) const {
  return frozen.contains(getIdentity(container));
}

} // namespace rushlight::trace
