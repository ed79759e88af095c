#pragma once

#include "Aliases.h"

namespace rushlight::trace {

/// A list of tensors or numbers whose length is known only at run time. A List that has become one
/// holds it as its only item. It never changes: an update makes another.
struct RuntimeList : ops::Object {
  SymInt length;
  /// Has a row for each item, and spare rows to grow into. An item that is smaller than its row
  /// lies at the start of each axis.
  Tensor rows;
  /// For each axis of the items, a table of their sizes on it. It is missing if all fill their
  /// rows.
  std::vector<std::optional<Tensor>> sizes;
  bool holdsNumbers = false;
  /// Whether the items are the rows themselves, as for `unbind`, and not copied into them.
  bool isView = false;

  /// Requires a run-time list, or tensors or numbers of one rank and dtype, and at least one.
  static RuntimeList from(Aliases &aliases, const List &list);
  List toList() const;

  /// `index` may count from the end, and is checked.
  Value getItem(Aliases &aliases, SymInt index) const;
  /// With the items from `start` on replaced by those of `part`, which may run past the end.
  RuntimeList overwrite(Aliases &aliases, SymInt start, RuntimeList part) const;
  /// Applies a view along the first axis, such as a slice, to the items.
  RuntimeList rearrange(llvm::function_ref<Tensor(const Tensor &)> view) const;

  /// Records the items' sizes on an axis, even if all are the same.
  void makeRagged(size_t axis);
  /// The items as one tensor. They are checked to have equal sizes on all axes but `ragged`.
  Tensor stack(std::optional<int64_t> ragged = std::nullopt) const;
  Tensor concatenate(int64_t dim) const;
};

/// Null unless the value is a List that has become a run-time one.
const RuntimeList *findRuntimeList(const Value &value);

} // namespace rushlight::trace
