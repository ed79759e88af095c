#include "Minifloats.h"
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

struct Tensor::Storage {
  /// Null while no one has read a known value.
  Node value;
  /// A SymInt if the dtype is an integer or bool, else a double that the dtype holds exactly.
  std::variant<None, SymInt, double> known;
  int64_t version = 0;
  Certainty certainty;
  SymBool areAliasesCertain = true;
};

struct Tensor::State {
  Node read();
  Node readStorage();
  void write(Node value);
  State *scatterBelowOverlap(Node &value);

  std::shared_ptr<Storage> storage;
  /// What `view` applies to. Null for the tensor that owns the storage, whose `view` is only a
  /// type.
  std::shared_ptr<State> parent;
  View view;
  std::optional<Layout> layout;
  bool isNumber = false;

  Node cached;
  int64_t cachedVersion = -1;
};

Tensor::Tensor() = default;
Tensor::Tensor(const Tensor &) = default;
Tensor::Tensor(Tensor &&) noexcept = default;
Tensor &Tensor::operator=(const Tensor &) = default;
Tensor &Tensor::operator=(Tensor &&) noexcept = default;
Tensor::~Tensor() = default;

Tensor::Tensor(Storage storage, DType dtype, Shape sizes) : state(std::make_shared<State>()) {
  state->storage = std::make_shared<Storage>(storage);
  state->view = {View::Reshape, dtype, std::move(sizes)};
}

Tensor Tensor::fromNode(Node value) {
  return Tensor({value}, getGraph().getDType(value), getGraph().getSizes(value));
}

static int64_t wrapInteger(int64_t value, DType dtype) {
  int unusedBits = 64 - 8 * getByteSize(dtype);
  return dtype == DType::U8 ? value & 0xff : value << unusedBits >> unusedBits;
}

Tensor Tensor::fromInteger(SymInt value, DType dtype) {
  if (isMinifloat(dtype))
    return convertMinifloat(fromInteger(value), dtype);
  if (dtype == DType::Bool) {
    Range range = value.getRange();
    bool isBit = range.min >= 0 && range.max <= 1;
    return Tensor({{}, isBit ? value : ne(value, 0).asInt()}, dtype, {});
  }
  if (std::optional<int64_t> constant = value.getConstant()) {
    if (isFloat(dtype))
      return fromFloat(dtype == DType::F64 ? double(*constant) : float(*constant), dtype);
    return Tensor({{}, SymInt(wrapInteger(*constant, dtype))}, dtype, {});
  }
  auto [least, greatest] = value.getRange();
  if (isInteger(dtype) && wrapInteger(least, dtype) == least &&
      wrapInteger(greatest, dtype) == greatest)
    return Tensor({{}, value}, dtype, {});
  return fromNode(getGraph().cast(getGraph().size(value), dtype));
}

Tensor Tensor::fromFloat(double value, DType dtype) {
  if (isMinifloat(dtype))
    return convertMinifloat(fromFloat(value), dtype);
  if (isFloat(dtype))
    return Tensor({{}, decodeFloat(encodeFloat(value, dtype), dtype)}, dtype, {});
  if (dtype == DType::Bool)
    return fromInteger(value != 0, dtype);
  if (value >= -0x1p63 && value < 0x1p63)
    return fromInteger(int64_t(value), dtype);
  return fromNode(getGraph().cast(fromFloat(value).read(), dtype));
}

DType Tensor::getDType() const { return state->view.dtype; }
const Shape &Tensor::getSizes() const { return state->view.sizes; }
bool Tensor::isNumber() const { return state->isNumber; }
bool Tensor::isView() const { return state->parent != nullptr; }
bool Tensor::wasWritten() const { return state->storage->version > 0; }

int64_t Tensor::getAxis(int64_t dim) const {
  int64_t rank = getRank();
  require(-rank <= dim && dim < rank, "dimension {} is out of range for a tensor of rank {}", dim,
          rank);
  return dim < 0 ? dim + rank : dim;
}

Axes Tensor::getAxes(const Axes &dims) const {
  Axes axes;
  for (int64_t dim : dims)
    if (getRank() > 0 || (dim != 0 && dim != -1))
      axes.push_back(getAxis(dim));
  std::ranges::sort(axes);
  if (auto repeated = std::ranges::adjacent_find(axes); repeated != axes.end())
    fail("dimension {} is given more than once", *repeated);
  return axes;
}

std::optional<SymInt> Tensor::getKnownInteger() const {
  const auto *value = std::get_if<SymInt>(&state->storage->known);
  if (!value || getRank() > 0)
    return std::nullopt;
  for (const State *link = state.get(); link; link = link->parent.get())
    if (link->view.kind == View::Bitcast)
      return std::nullopt;
  return *value;
}

std::optional<double> Tensor::getKnownFloat() const {
  if (std::optional<SymInt> integer = getKnownInteger())
    return integer->getConstant();
  const auto *value = std::get_if<double>(&state->storage->known);
  return value && !isView() ? std::optional(*value) : std::nullopt;
}

Tensor Tensor::to(DType dtype) const {
  if (dtype == getDType())
    return isNumber() ? copy() : *this;
  if (isMinifloat(dtype) || isMinifloat(getDType()))
    return convertMinifloat(*this, dtype);
  if (isComplex(dtype) || isComplex(getDType())) {
    auto [real, imag] = getParts(*this);
    if (dtype == DType::Bool)
      return real.to(dtype) | imag.to(dtype);
    DType component = getComponentType(dtype);
    return isComplex(dtype) ? makeComplex(real.to(component), imag.to(component)) : real.to(dtype);
  }
  if (std::optional<SymInt> integer = getKnownInteger())
    return fromInteger(*integer, dtype);
  if (std::optional<double> real = getKnownFloat())
    return fromFloat(*real, dtype);
  return fromNode(recordElementwise({read()}, [&](const std::vector<Node> &arranged) {
    return getGraph().cast(arranged[0], dtype);
  }));
}

static Node applyView(const View &view, Node input) {
  Graph &graph = getGraph();
  switch (view.kind) {
  case View::Reshape:
    return graph.getSizes(input) == view.sizes ? input : graph.reshape(input, view.sizes);
  case View::Permute:
    return graph.permute(input, view.order);
  case View::Slice:
    return graph.slice(input, view.starts, view.sizes, view.steps);
  case View::Bitcast:
    return graph.bitcast(input, view.dtype, view.sizes);
  case View::Broadcast:
    return graph.broadcast(input, view.sizes);
  case View::Strided:
    break;
  }
  return graph.strided(input, view.starts[0], view.sizes, view.steps);
}

Node Tensor::State::readStorage() {
  if (storage->value.handle)
    return storage->value;
  Graph &graph = getGraph();
  DType dtype = view.dtype;
  if (const auto *real = std::get_if<double>(&storage->known))
    return storage->value = graph.constant(dtype, encodeFloat(*real, dtype));
  SymInt integer = std::get<SymInt>(storage->known);
  if (std::optional<int64_t> constant = integer.getConstant())
    return storage->value =
               graph.constant(dtype, *constant & (~uint64_t(0) >> (64 - 8 * getByteSize(dtype))));
  Node size = graph.size(integer);
  return storage->value = dtype == DType::I64 ? size : graph.cast(size, dtype);
}

Node Tensor::State::read() {
  std::vector<State *> stale;
  State *link = this;
  for (; link->parent && link->cachedVersion != storage->version; link = link->parent.get())
    stale.push_back(link);
  Node value = link->parent ? link->cached : link->readStorage();
  for (auto next = stale.rbegin(); next != stale.rend(); ++next) {
    value = (*next)->cached = applyView((*next)->view, value);
    (*next)->cachedVersion = storage->version;
  }
  return value;
}

/// A view that may show an element twice has no inverse. If the chain has any, this turns `value`
/// into the new value of the tensor under the first of them, and returns that tensor.
Tensor::State *Tensor::State::scatterBelowOverlap(Node &value) {
  std::vector<State *> chain;
  for (State *link = this; link->parent; link = link->parent.get())
    chain.push_back(link);
  auto overlap = std::find_if(chain.rbegin(), chain.rend(),
                              [](State *link) { return link->view.kind >= View::Broadcast; });
  if (overlap == chain.rend())
    return this;

  Graph &graph = getGraph();
  State *below = (*overlap)->parent.get();
  const Shape &sizes = below->view.sizes;
  Node positions = graph.reshape(graph.iota(product(sizes)), sizes);
  for (auto link = overlap; link != chain.rend(); ++link) {
    if ((*link)->view.kind == View::Bitcast)
      fail("writing through a change of dtype of an expanded or strided view is not supported");
    positions = applyView((*link)->view, positions);
  }
  Node flat = graph.reshape(below->read(), {product(sizes)});
  value = graph.reshape(graph.scatter(Combiner::Replace, flat, value, {positions}), sizes);
  return below;
}

void Tensor::State::write(Node value) {
  Graph &graph = getGraph();
  Node written = value;
  State *first = scatterBelowOverlap(value);
  for (State *link = first; link->parent; link = link->parent.get()) {
    const View &own = link->view, &whole = link->parent->view;
    if (own.kind == View::Slice)
      value = graph.insert(link->parent->read(), value, own.starts, own.steps);
    else
      value = applyView({own.kind, whole.dtype, whole.sizes, {}, {}, invertPermutation(own.order)},
                        value);
  }
  storage->value = value;
  storage->known = None();
  ++storage->version;
  if (first == this) {
    cached = written;
    cachedVersion = storage->version;
  }
}

Node Tensor::read() const { return state->read(); }

void Tensor::write(Node value) const {
  RUSHLIGHT_ASSERT(getGraph().getDType(value) == getDType() &&
                   getGraph().getSizes(value) == getSizes());
  require(state->storage->areAliasesCertain,
          "this writes to a tensor that another may or may not share, as their strides depend on a "
          "run-time branch or loop; clone one of the two");
  state->write(value);
}

void Tensor::write(const Tensor &value) const {
  std::optional<SymInt> known = value.getKnownInteger();
  write(value.read());
  if (known && !isView())
    state->storage->known = *known;
}

Tensor Tensor::makeView(View view, std::optional<Layout> layout) const {
  Tensor result;
  result.state =
      std::make_shared<State>(State{state->storage, state, std::move(view), std::move(layout)});
  return result;
}

Tensor Tensor::copy(std::optional<Shape> strides) const {
  if (std::optional<SymInt> known = getKnownInteger())
    return Tensor({{}, *known}, getDType(), {});
  if (std::optional<double> known = getKnownFloat())
    return Tensor({{}, *known}, getDType(), {});
  Tensor result({read()}, getDType(), getSizes());
  if (strides)
    result.state->layout = {std::move(*strides), 0};
  return result;
}

Layout Tensor::getLayout() const {
  return state->layout ? *state->layout : Layout{getRowMajorStrides(getSizes()), 0};
}

Certainty Tensor::getCertainty() const { return state->storage->certainty; }
void Tensor::setCertainty(Certainty certainty) const { state->storage->certainty = certainty; }

Layout Tensor::revealLayout(bool withPlace) const {
  require(
      getCertainty().ofStrides && (!SymBool(withPlace) || getCertainty().ofPlace),
      "the layout of this tensor depends on a run-time branch or loop; make it contiguous there");
  return getLayout();
}

Tensor Tensor::noteMayAlias(const Tensor &result) const {
  for (Storage *storage : {state->storage.get(), result.state->storage.get()})
    storage->areAliasesCertain = storage->areAliasesCertain && getCertainty().ofStrides;
  return result;
}

Tensor Tensor::getBase() const {
  Tensor base = *this;
  while (base.isView() && base.state->layout)
    base.state = base.state->parent;
  return base;
}

Tensor Tensor::getRoot() const {
  Tensor root = *this;
  while (root.isView())
    root.state = root.state->parent;
  return root;
}

Tensor Tensor::asNumber() const {
  Tensor number = copy();
  number.state->isNumber = true;
  return number;
}

Operand::Operand(SymBool value) : Operand(fromItem(fromInteger(value.asInt(), DType::Bool))) {}
Operand::Operand(SymInt value) : Operand(fromItem(fromInteger(value))) {}
Operand::Operand(double value) : Operand(fromItem(fromFloat(value))) {}

Operand Operand::fromItem(const Tensor &tensor) { return Operand(tensor).asNumber(); }

std::string ops::toString(const Tensor &tensor) {
  return format("{}{}", tensor.getDType(), tensor.getSizes());
}
