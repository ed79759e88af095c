#include "State.h"

#include "Failure.h"

#include "rushlight/Core/Weights.h"
#include "rushlight/Trace/Trace.h"

#include <llvm/Support/SaveAndRestore.h>

namespace rushlight::trace {

size_t StateUses::countChanging() const {
  return writtenTensors.size() + typeChanges +
         llvm::count_if(reboundSlots, [&](const std::string &slot) { return isCarried(slot); });
}

State::State(CoreGraph &graph, StateUses &uses) : graph(graph), uses(uses) {
  graph.findRandomState = [this] { return getRandomState(); };
  // The random state is loaded now, as its first use may lie inside a branch or a loop.
  if (uses.writtenTensors.contains(randomStateName))
    getRandomState();
}

Tensor State::getRandomState() {
  if (!randomState)
    randomState =
        keepTensor(randomStateName, Tensor::fromNode(graph.constant(DType::I64, 0))).tensor;
  return *randomState;
}

State::KeptTensor &State::keepTensor(const std::string &name, const Tensor &tensor) {
  KeptTensor &kept = tensors.emplace_back(KeptTensor{name, tensor, tensor.read()});
  if (uses.writtenTensors.contains(name)) {
    kept.state = graph.state(name, kept.initial);
    tensor.write(kept.state);
  }
  kept.loadedRoot = tensor.getRoot().read();
  return kept;
}

const State::KeptTensor *State::findKept(const Tensor &tensor) const {
  for (const KeptTensor &kept : llvm::reverse(tensors))
    if (kept.tensor.isSameAs(tensor))
      return &kept;
  return nullptr;
}

Tensor State::getWeight(const std::string &scope, const std::string &key, const HostType &type,
                        mlir::StringAttr device, bool isSignless) {
  (void)type.getByteCount(); // Rejects sizes that are too large.
  std::string name = format("{}{}: {}{}", scope.empty() ? "" : scope + "::", key, type,
                            device ? " on " + device.str() : "");
  if (auto found = weights.find(name); found != weights.end())
    return found->second;
  auto weight = graph.create<core::WeightOp>(
      graph.getType(type.dtype, {type.sizes.begin(), type.sizes.end()}), scope, key);
  if (device)
    weight->setAttr(core::deviceAttrName, device);
  if (isSignless)
    weight->setAttr(core::signlessAttrName, mlir::UnitAttr::get(weight.getContext()));
  return weights[name] = keepTensor(name, Tensor::fromNode(wrap(weight))).tensor;
}

void State::keep(const std::string &name, const Value &value) {
  int64_t count = 0;
  walkValue(value, [&](const Value &part) {
    if (holds<List>(part) || holds<Dict>(part))
      containers.push_back(part);
    if (const auto *tensor = std::get_if<Tensor>(&part); tensor && !findKept(*tensor))
      keepTensor(count++ == 0 ? name : format("{}#{}", name, count), *tensor);
  });
}

bool State::lasts(const Value &container) const {
  return llvm::any_of(containers, [&](const Value &kept) { return isSame(kept, container); });
}

void State::endInitializing() {
  isInitializing = false;
  for (const auto &[name, value] : initialValues)
    keep(name, value);
}

Value State::getInitial(const std::string &name, Initial initial) {
  if (auto found = initialValues.find(name); found != initialValues.end())
    return found->second;
  Value value = initial();
  keep(name, value);
  return value;
}

State::Slot &State::load(const std::string &name, Initial initial) {
  Value value = getInitial(name, initial);
  Slot &slot =
      slots.emplace(name, Slot{.value = value, .valueAtEntry = value, .lastSetter = graph.source})
          .first->second;
  const KeptTensor *origin = holds<Tensor>(value) ? findKept(as<Tensor>(value)) : nullptr;
  if (origin)
    uses.holders[origin->name].insert(name);
  if (!uses.isCarried(name))
    return slot;
  if (!origin && !isNumber(value) && !holds<ops::None>(value))
    failAtLimit("'{}' starts as {} and changes from call to call, which is supported only for "
                "tensors and numbers",
                name, value);
  slot.initial = value;
  slot.origin = origin;
  if (auto type = uses.flexibleSlots.find(name);
      type != uses.flexibleSlots.end() && type->second.dtype) {
    slot.value = slot.flexible.emplace(graph, name, type->second, origin ? origin->initial : Node())
                     .getLoaded();
  } else if (!holds<ops::None>(value)) {
    Node state = graph.state("slot " + name, origin ? origin->initial : toTensor(value).read());
    Tensor tensor = Tensor::fromNode(state);
    slot.carrier = {.tensor = tensor,
                    .state = state,
                    .origin = origin,
                    .seenContents = state,
                    .seenOrigin = origin ? origin->initial : Node()};
    slot.value = origin ? Value(tensor) : Value(RuntimeNumber{tensor});
    carriedSlots.push_back(name);
  }
  slot.valueAtEntry = slot.value;
  propagateWrites();
  return slot;
}

Value State::getSlot(const std::string &name, Initial initial) {
  if (isInitializing)
    return getInitial(name, initial);
  if (auto found = slots.find(name); found != slots.end())
    return found->second.value;
  uses.liveInSlots.insert(name);
  return load(name, initial).value;
}

void State::setSlot(const std::string &name, Value value, Initial initial) {
  if (isInitializing) {
    initialValues[name] = std::move(value);
    return;
  }
  // Inside a branch or a loop this counts as a read too, as another path keeps the old value.
  if (graph.isInBody())
    getSlot(name, initial);
  else if (!slots.contains(name) && uses.isCarried(name))
    load(name, initial);
  Slot &slot = slots.emplace(name, Slot{.lastSetter = graph.source}).first->second;
  if (graph.isInBody())
    slot.candidates.push_back(value);
  slot.value = std::move(value);
  slot.lastSetter = graph.source;
}

Node State::getIsTied(const std::string &name, Carrier &carrier) {
  if (!carrier.isTied.handle)
    carrier.isTied = graph.state("tie " + name, graph.constant(DType::Bool, 1));
  return carrier.isTied;
}

void State::copyIfTied(const std::string &name, Carrier &carrier, const Tensor &from,
                       const Tensor &to) {
  Node isTied = graph.expand(getIsTied(name, carrier), to.getSizes());
  to.write(graph.map(MapKind::Select, {isTied, from.read(), to.read()}));
  carrier.seenContents = carrier.tensor.read();
  carrier.seenOrigin = carrier.origin->tensor.read();
}

void State::propagateWrites() {
  for (const std::string &name : carriedSlots) {
    Carrier &carrier = *slots.at(name).carrier;
    if (carrier.origin && carrier.tensor.read() != carrier.seenContents)
      copyIfTied(name, carrier, carrier.tensor, carrier.origin->tensor);
  }
  for (const std::string &name : carriedSlots) {
    Carrier &carrier = *slots.at(name).carrier;
    if (carrier.origin && carrier.origin->tensor.wasWritten() &&
        carrier.origin->tensor.read() != carrier.seenOrigin)
      copyIfTied(name, carrier, carrier.origin->tensor, carrier.tensor);
  }
}

void State::syncTiedSlots() {
  for (const std::string &name : carriedSlots) {
    Carrier &carrier = *slots.at(name).carrier;
    carrier.seenContents = carrier.tensor.read();
    carrier.seenOrigin = {};
  }
  propagateWrites();
}

void State::forEachTensor(llvm::function_ref<void(const Tensor &, Node)> visit) const {
  for (const KeptTensor &kept : tensors)
    visit(kept.tensor, kept.loadedRoot);
  for (const std::string &name : carriedSlots)
    visit(slots.at(name).carrier->tensor, slots.at(name).carrier->state);
  for (const Slot &slot : llvm::make_second_range(slots))
    if (slot.flexible)
      visit(slot.flexible->tensor, slot.flexible->loaded);
}

void State::forEachSlot(llvm::function_ref<void(Value &, const std::optional<Value> &)> visit) {
  for (Slot &slot : llvm::make_second_range(slots))
    visit(slot.value, slot.valueAtEntry);
}

bool State::isWrittenInPlace(const std::string &name, const Slot &slot) const {
  return uses.writtenTensors.contains("slot " + name) ||
         (slot.origin && uses.writtenTensors.contains(slot.origin->name));
}

/// The next call gets a copy of a slot's new tensor, which would miss writes through another name.
void State::requireUnshared(const std::string &name, const Slot &slot) const {
  bool isWritten = isWrittenInPlace(name, slot);
  // Only a slot that is rebound on every path, and keeps its type, knows when its tie ends.
  bool isShared = (slot.flexible || !slot.candidates.empty()) && slot.origin &&
                  uses.holders.at(slot.origin->name).size() > 1;
  Values values = slot.candidates;
  values.push_back(slot.value);
  for (const Value &value : values) {
    if (const KeptTensor *kept = holds<Tensor>(value) ? findKept(as<Tensor>(value)) : nullptr) {
      isShared = true;
      isWritten |= uses.writtenTensors.contains(kept->name);
    }
    for (const auto &[otherName, other] : slots)
      if (&other != &slot && other.initial && holds<Tensor>(value) && isSame(other.value, value)) {
        isShared = true;
        isWritten |= isWrittenInPlace(otherName, other);
      }
  }
  if (isShared && isWritten)
    fail("tying slots to one tensor that is written in place is not supported yet");
}

void State::commitFlexible(const std::string &name, Slot &slot) {
  SlotType &type = uses.flexibleSlots[name];
  bool isChanged = type.merge(name, *slot.initial);
  isChanged |= type.merge(name, slot.value);
  uses.typeChanges += isChanged;
  // Until the type has settled, the entry is traced again and this trace is thrown away.
  if (isChanged || !slot.flexible)
    return;
  if (slot.flexible->tensor.wasWritten())
    uses.writtenTensors.insert("slot " + name);
  requireUnshared(name, slot);
  slot.flexible->store(slot.value, overwrites);
}

void State::commitSlot(const std::string &name, Slot &slot) {
  bool isRebound = !slot.valueAtEntry || !isSame(slot.value, *slot.valueAtEntry);
  if (isRebound)
    uses.reboundSlots.insert(name);
  if (!slot.initial)
    return;
  bool isSameKind = slot.origin ? holds<Tensor>(slot.value) : isNumber(slot.value);
  Node value = isSameKind ? toTensor(slot.value).read() : Node();
  if (!slot.carrier || !isSameKind || graph.getType(value) != graph.getType(slot.carrier->state)) {
    if (isNumber(*slot.initial))
      fail("'{}' holds {} when a call begins and {} when it ends; a number that lasts from call to "
           "call must keep its type",
           name, slot.carrier->tensor, slot.value);
    return commitFlexible(name, slot);
  }
  if (isRebound && slot.origin)
    requireUnshared(name, slot);
  if (isRebound && isWrittenInPlace(name, slot))
    overwrites.push_back({getIsTied(name, *slot.carrier), graph.constant(DType::Bool, 0)});
  overwrites.push_back({slot.carrier->state, value});
}

std::vector<Overwrite> State::commit() {
  for (auto &[name, slot] : slots) {
    llvm::SaveAndRestore source(graph.source, slot.lastSetter);
    try {
      commitSlot(name, slot);
    } catch (const Error &error) {
      throw Failure{graph.source.location,
                    format("{}: {}", graph.source.opName.str(), error.what()),
                    {},
                    error.kind};
    }
  }
  for (const KeptTensor &kept : tensors) {
    if (kept.tensor.wasWritten())
      uses.writtenTensors.insert(kept.name);
    if (kept.state.handle)
      overwrites.push_back({kept.state, kept.tensor.read()});
  }
  return std::move(overwrites);
}

} // namespace rushlight::trace
