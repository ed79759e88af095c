#include "State.h"

#include "Failure.h"

#include <llvm/Support/SaveAndRestore.h>

namespace rushlight::trace {

size_t StateUses::countChanging() const {
  return writtenTensors.size() +
         llvm::count_if(reboundSlots, [&](const std::string &slot) { return isCarried(slot); });
}

static constexpr const char *randomStateName = "random state";

State::State(CoreGraph &graph, StateUses &uses) : graph(graph), uses(uses) {
  graph.findRandomState = [this] { return getRandomState(); };
  // Its first use may lie inside a branch or a loop.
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
  if (uses.writtenTensors.contains(name))
    tensor.write(kept.state = graph.state(name, kept.initial));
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
                        mlir::StringAttr device) {
  (void)type.getByteCount(); // Rejects sizes that are too large.
  std::string name = format("{}{}: {}{}", scope.empty() ? "" : scope + "::", key, type,
                            device ? " on " + device.str() : "");
  if (auto found = weights.find(name); found != weights.end())
    return found->second;
  auto weight = graph.create<core::WeightOp>(
      graph.getType(type.dtype, {type.sizes.begin(), type.sizes.end()}), scope, key);
  if (device)
    weight->setAttr(core::deviceAttrName, device);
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
  std::optional<Carrier> carrier;
  if (uses.isCarried(name)) {
    if (!holds<Tensor>(value) && !isNumber(value))
      failAtLimit(
          "'{}' starts as {} and changes from call to call, which is supported only for tensors "
          "and numbers",
          name, value);
    const KeptTensor *origin = holds<Tensor>(value) ? findKept(as<Tensor>(value)) : nullptr;
    Node state = graph.state("slot " + name, origin ? origin->initial : toTensor(value).read());
    carrier = {Tensor::fromNode(state),          state, origin, {}, state,
               origin ? origin->initial : Node()};
    value = origin ? Value(carrier->tensor) : Value(RuntimeNumber{carrier->tensor});
    carriedSlots.push_back(name);
  }
  Slot &slot = slots.emplace(name, Slot{value, value, carrier, graph.source}).first->second;
  propagateWrites();
  return slot;
}

Value State::getSlot(const std::string &name, Initial initial) {
  if (isInitializing)
    return getInitial(name, initial);
  if (auto found = slots.find(name); found != slots.end())
    return found->second.value;
  uses.inheritedSlots.insert(name);
  return load(name, initial).value;
}

void State::setSlot(const std::string &name, Value value, Initial initial) {
  if (isInitializing) {
    initialValues[name] = std::move(value);
    return;
  }
  // A path that does not come here leaves the slot as it was.
  if (graph.isInBody())
    getSlot(name, initial);
  else if (!slots.contains(name) && uses.isCarried(name))
    load(name, initial);
  Slot &slot = slots.emplace(name, Slot{.lastSetter = graph.source}).first->second;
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

void State::retie() {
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
}

void State::forEachSlot(llvm::function_ref<void(Value &, const std::optional<Value> &)> visit) {
  for (Slot &slot : llvm::make_second_range(slots))
    visit(slot.value, slot.valueAtEntry);
}

bool State::isWrittenInPlace(const Carrier &carrier) const {
  return carrier.origin && uses.writtenTensors.contains(carrier.origin->name);
}

/// The next call gets a copy of a slot's new tensor, which would miss writes through another name.
void State::requireUnshared(const Slot &slot) const {
  bool isWritten = isWrittenInPlace(*slot.carrier), isShared = false;
  if (const KeptTensor *kept = findKept(as<Tensor>(slot.value))) {
    isShared = true;
    isWritten |= uses.writtenTensors.contains(kept->name);
  }
  for (const std::string &name : carriedSlots)
    if (const Slot &other = slots.at(name); &other != &slot && isSame(other.value, slot.value)) {
      isShared = true;
      isWritten |= isWrittenInPlace(*other.carrier);
    }
  if (isShared && isWritten)
    fail("tying slots to one tensor that is written in place is not supported yet");
}

void State::commitSlot(const std::string &name, Slot &slot) {
  bool isRebound = !slot.valueAtEntry || !isSame(slot.value, *slot.valueAtEntry);
  if (isRebound)
    uses.reboundSlots.insert(name);
  if (!slot.carrier)
    return;
  Carrier &carrier = *slot.carrier;
  bool isSameKind = carrier.origin ? holds<Tensor>(slot.value) : isNumber(slot.value);
  Node value = isSameKind ? toTensor(slot.value).read() : Node();
  if (!isSameKind || graph.getType(value) != graph.getType(carrier.state))
    fail("'{}' holds {} when a call begins and {} when it ends; state that changes its type is not "
         "supported yet",
         name, carrier.tensor, slot.value);
  if (isRebound && carrier.origin)
    requireUnshared(slot);
  if (isRebound && isWrittenInPlace(carrier)) {
    Node isTied = getIsTied(name, carrier), untied = graph.constant(DType::Bool, 0);
    overwrites.emplace_back(isTied, untied);
  }
  overwrites.emplace_back(carrier.state, value);
}

std::vector<State::Overwrite> State::commit() {
  for (auto &[name, slot] : slots) {
    llvm::SaveAndRestore source(graph.source, slot.lastSetter);
    try {
      commitSlot(name, slot);
    } catch (const Error &error) {
      throw Failure{graph.source.location,
                    format("{}: {}", graph.source.opName.str(), error.what())};
    }
  }
  for (const KeptTensor &kept : tensors) {
    if (kept.tensor.wasWritten())
      uses.writtenTensors.insert(kept.name);
    if (kept.state.handle)
      overwrites.emplace_back(kept.state, kept.tensor.read());
  }
  return std::move(overwrites);
}

} // namespace rushlight::trace
