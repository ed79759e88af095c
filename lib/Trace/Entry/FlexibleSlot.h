/// Slots whose tensor changes its sizes from call to call, or that hold None at times.
#pragma once

#include "CoreGraph.h"
#include "Values.h"

namespace rushlight::trace {

/// A state or an argument, and what it holds when the call ends.
struct Overwrite {
  Node target, value;
  /// Whether the target is a state that takes the value's sizes too.
  bool resizes = false;
};

/// What the values that a slot has been seen to hold have in common.
struct SlotType {
  /// Unknown while the slot has only held None.
  std::optional<DType> dtype;
  /// Nothing for a size that changes.
  std::vector<std::optional<int64_t>> sizes;
  bool isOptional = false;

  /// Generalises the type so that it covers `value`, and returns whether it changed. Throws Error
  /// if no type covers all the values.
  bool merge(const std::string &name, const Value &value);
};

/// A carried slot with a `SlotType`. One state holds its tensor, one each of the sizes that change,
/// and one whether it is None.
class FlexibleSlot {
public:
  /// `initial` is the tensor before the first call, or null for None.
  FlexibleSlot(CoreGraph &graph, const std::string &name, const SlotType &type, Node initial);

  Value getLoaded() const;
  /// Requires a value that the type covers.
  void store(const Value &value, std::vector<Overwrite> &overwrites) const;

  Tensor tensor;
  Node loaded;

private:
  CoreGraph &graph;
  std::string name;
  Node initial, presence;
  SymBool isPresent = true;
  std::vector<std::pair<size_t, Node>> sizes;
};

} // namespace rushlight::trace
