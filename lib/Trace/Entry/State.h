/// What lasts from call to call: weights, and the slots of modules and globals.
///
/// A slot is a named variable, such as `self.cache`. A call may write to a slot's tensor in place,
/// or *rebind* the slot to another value. A slot is *carried* if one call may read what an earlier
/// call rebound it to. Until it is first rebound, such a slot is *tied* to its initial tensor,
/// which other slots may hold too, so a write through any of them must show in all.
#pragma once

#include "FlexibleSlot.h"

#include "rushlight/Runtime/HostTensor.h"

#include <deque>
#include <map>
#include <set>

namespace rushlight::trace {

/// What the entry functions have been seen to do with state. A trace treats anything that is not
/// listed here as a constant, so all are traced again whenever `countChanging` has grown.
struct StateUses {
  /// Tensors that are written in place.
  std::set<std::string> writtenTensors;
  /// Slots that hold another value when a call ends, and slots that a call reads before it sets
  /// them. Only a slot in both carries anything from one call to the next.
  std::set<std::string> reboundSlots, liveInSlots;
  /// The carried slots that do not keep to one static type.
  std::map<std::string, SlotType> flexibleSlots;
  /// How often the type of one of those has had to be generalised.
  size_t typeChanges = 0;
  /// The slots that start with each tensor.
  std::map<std::string, std::set<std::string>> holders;

  bool isCarried(const std::string &slot) const {
    return reboundSlots.contains(slot) && liveInSlots.contains(slot);
  }
  /// Never falls, so two equal counts mean that nothing new was found in between.
  size_t countChanging() const;
};

/// The weights and slots that one trace of an entry function has used.
class State {
public:
  /// Gives the value of a slot before the first call.
  using Initial = llvm::function_ref<Value()>;

  State(CoreGraph &graph, StateUses &uses);

  /// Gives the same tensor each time that it is asked for the same weight.
  Tensor getWeight(const std::string &scope, const std::string &key, const HostType &type,
                   mlir::StringAttr device = {}, bool isSignless = false);

  /// Notes that the tensors, lists and dicts in `value` outlive the call. `name` must be the same
  /// in every trace.
  void keep(const std::string &name, const Value &value);
  /// Whether `keep` has been given this list or dict.
  bool lasts(const Value &container) const;

  Value getSlot(const std::string &name, Initial initial);
  void setSlot(const std::string &name, Value value, Initial initial);

  /// Between these two, setting a slot gives it its initial value.
  void beginInitializing() { isInitializing = true; }
  void endInitializing();

  /// Shows each write to a carried slot's tensor in the slots that are still tied to it.
  void propagateWrites();

  /// Brings tied slots up to date after a branch or a loop has replaced the contents of tensors.
  void syncTiedSlots();

  /// These visit the tensors and the slots loaded so far, each with what it held when it was
  /// loaded.
  void forEachTensor(llvm::function_ref<void(const Tensor &, Node rootContents)> visit) const;
  void forEachSlot(llvm::function_ref<void(Value &, const std::optional<Value> &)> visit);

  /// What the call leaves for the next one. Throws Failure.
  std::vector<Overwrite> commit();

private:
  struct KeptTensor {
    std::string name;
    Tensor tensor;
    /// What it holds before the first call.
    Node initial;
    /// What it holds as this call begins. Null if no call writes to it.
    Node state;
    /// What its whole storage holds as this call begins.
    Node loadedRoot;
  };

  /// The tensor of a carried slot. While the slot is tied, it is kept in step with `origin`.
  struct Carrier {
    Tensor tensor;
    Node state;
    const KeptTensor *origin = nullptr;
    /// A state that is true until the slot is rebound; recorded on first use.
    Node isTied;
    /// What `tensor` and `origin` held when they were last in step.
    Node seenContents, seenOrigin;
  };

  struct Slot {
    Value value;
    std::optional<Value> valueAtEntry;
    std::optional<Carrier> carrier;
    CoreGraph::Source lastSetter;
    /// The value of a carried slot before the first call, and its record if that is a tensor.
    std::optional<Value> initial;
    const KeptTensor *origin = nullptr;
    std::optional<FlexibleSlot> flexible;
    /// The values that run-time branches and loops may have rebound it to.
    Values candidates;
  };

  KeptTensor &keepTensor(const std::string &name, const Tensor &tensor);
  const KeptTensor *findKept(const Tensor &tensor) const;
  Tensor getRandomState();
  Value getInitial(const std::string &name, Initial initial);
  Slot &load(const std::string &name, Initial initial);
  Node getIsTied(const std::string &name, Carrier &carrier);
  void copyIfTied(const std::string &name, Carrier &carrier, const Tensor &from, const Tensor &to);
  bool isWrittenInPlace(const std::string &name, const Slot &slot) const;
  void requireUnshared(const std::string &name, const Slot &slot) const;
  void commitFlexible(const std::string &name, Slot &slot);
  void commitSlot(const std::string &name, Slot &slot);

  CoreGraph &graph;
  StateUses &uses;
  std::deque<KeptTensor> tensors;
  llvm::StringMap<Tensor> weights;
  std::optional<Tensor> randomState;
  Values containers;
  std::map<std::string, Value> initialValues;
  std::map<std::string, Slot> slots;
  std::vector<std::string> carriedSlots;
  std::vector<Overwrite> overwrites;
  bool isInitializing = false;
};

} // namespace rushlight::trace
