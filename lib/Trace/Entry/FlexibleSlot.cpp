#include "FlexibleSlot.h"

namespace rushlight::trace {

static Maybe toMaybe(const Value &value) {
  const Maybe *maybe = findObject<Maybe>(value);
  return maybe ? *maybe : Maybe(!holds<ops::None>(value), value);
}

bool SlotType::merge(const std::string &name, const Value &value) {
  Maybe maybe = toMaybe(value);
  bool isChanged = !isOptional && !maybe.isPresent.isTrue();
  isOptional |= isChanged;
  if (maybe.isPresent.isFalse())
    return isChanged;
  const auto *tensor = std::get_if<Tensor>(&maybe.value);
  if (!tensor ||
      (dtype && (dtype != tensor->getDType() || int64_t(sizes.size()) != tensor->getRank())))
    fail("'{}' holds {} when a call ends and {} before; from call to call a slot must keep to "
         "numbers of one type, or to None and tensors of one rank and dtype",
         name, maybe.value, dtype ? format("{} of rank {}", *dtype, sizes.size()) : "None");
  if (!dtype) {
    dtype = tensor->getDType();
    for (SymInt size : tensor->getSizes())
      sizes.push_back(size.getConstant());
    return true;
  }
  for (auto [known, size] : llvm::zip(sizes, tensor->getSizes()))
    if (known && known != size.getConstant()) {
      known.reset();
      isChanged = true;
    }
  return isChanged;
}

FlexibleSlot::FlexibleSlot(CoreGraph &graph, const std::string &name, const SlotType &type,
                           Node first)
    : graph(graph), name("slot " + name), initial(first) {
  // The symbols must outlast the branch or loop that may be the first to use the slot.
  Body &user = graph.getBody();
  graph.enter(graph.getEntry());
  Shape shape;
  for (std::optional<int64_t> size : type.sizes)
    shape.emplace_back(size.value_or(0));
  if (!first.handle)
    initial = graph.undefined(*type.dtype, shape);
  for (auto [axis, size] : llvm::enumerate(graph.getSizes(initial)))
    if (!type.sizes[axis]) {
      sizes.emplace_back(axis, graph.state(format("size {} of {}", axis, name), graph.size(size)));
      shape[axis] = graph.readInteger(sizes.back().second, {0, maxSize});
    }
  if (type.isOptional) {
    presence = graph.state("presence of " + name, graph.constant(DType::Bool, bool(first.handle)));
    isPresent = SymBool::fromBit(graph.readInteger(presence, {0, 1}));
  }
  loaded =
      graph.record<core::StateOp>(graph.getType(*type.dtype, shape), this->name, unwrap(initial));
  tensor = Tensor::fromNode(loaded);
  graph.enter(user);
}

Value FlexibleSlot::getLoaded() const {
  return isPresent.isTrue() ? Value(tensor) : std::make_shared<Maybe>(isPresent, tensor);
}

void FlexibleSlot::store(const Value &value, std::vector<Overwrite> &overwrites) const {
  Maybe maybe = toMaybe(value);
  if (maybe.isPresent.asInt() != isPresent.asInt())
    overwrites.push_back({presence, toTensor(maybe.isPresent).read()});
  if (maybe.isPresent.isFalse())
    return;
  Node contents = as<Tensor>(maybe.value).read();
  if (contents == loaded)
    return;
  for (auto [axis, state] : sizes)
    overwrites.push_back({state, graph.size(graph.getSizes(contents)[axis])});
  Node target = graph.record<core::StateOp>(graph.getType(contents), name, unwrap(initial));
  overwrites.push_back({target, contents, /*resizes=*/true});
}

} // namespace rushlight::trace
