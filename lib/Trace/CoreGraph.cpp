#include "CoreGraph.h"

#include "rushlight/Support/Error.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/SmallVectorExtras.h>

namespace rushlight::trace {

using ops::Node;

static llvm::SmallVector<mlir::Value> unwrapAll(const std::vector<Node> &nodes) {
  return llvm::map_to_vector(nodes, unwrap);
}

core::MessageAttr CoreGraph::convert(const ops::Message &message) const {
  mlir::MLIRContext *context = builder.getContext();
  std::string prefix = source.opName.empty() ? "" : source.opName.str() + ": ";
  return core::MessageAttr::get(context, prefix + message.pattern,
                                core::SizesAttr::get(context, message.values));
}

ops::Axes CoreGraph::getPermutation(Node node) const {
  auto permute = unwrap(node).getDefiningOp<core::PermuteOp>();
  ops::Axes order = permute ? permute.getOrder().vec() : ops::Axes();
  // A program that moves the channels last itself, as for a norm, undoes the permutation below.
  while (permute && (permute = permute.getInput().getDefiningOp<core::PermuteOp>()))
    for (int64_t &axis : order)
      axis = permute.getOrder()[axis];
  return order;
}

bool CoreGraph::followsConvolution(Node node) const {
  using namespace core;
  constexpr size_t maxSteps = 48;
  llvm::SmallSetVector<mlir::Value, 16> sources;
  sources.insert(unwrap(node));
  for (size_t next = 0; next < std::min(sources.size(), maxSteps); ++next) {
    mlir::Operation *op = sources[next].getDefiningOp();
    if (llvm::isa_and_present<ConvolutionOp>(op))
      return true;
    if (llvm::isa_and_present<MapOp, CastOp, PermuteOp, ReshapeOp, SliceOp, InsertOp, GatherOp>(op))
      sources.insert_range(op->getOperands());
  }
  return false;
}

Node CoreGraph::constant(DType dtype, uint64_t bits) {
  return record<core::ConstantOp>(getType(dtype, {}),
                                  bits & llvm::maxUIntN(getByteSize(dtype) * 8));
}

Node CoreGraph::size(SymInt value) { return record<core::SizeOp>(getType(DType::I64, {}), value); }

Node CoreGraph::iota(SymInt count) { return record<core::IotaOp>(getType(DType::I64, {count})); }

Node CoreGraph::undefined(DType dtype, const Shape &sizes) {
  return record<core::UndefinedOp>(getType(dtype, sizes));
}

Node CoreGraph::map(MapKind kind, const std::vector<Node> &inputs) {
  return record<core::MapOp>(kind, unwrapAll(inputs));
}

Node CoreGraph::cast(Node input, DType dtype) {
  if (getDType(input) == dtype)
    return input;
  return record<core::CastOp>(getType(input).with(dtype), unwrap(input));
}

Node CoreGraph::guard(Node input, Node valid, const ops::Message &message) {
  return record<core::GuardOp>(getType(input), unwrap(input), unwrap(valid), convert(message));
}

Node CoreGraph::reshape(Node input, const Shape &sizes) {
  core::TensorType type = getType(input).with(sizes);
  return type == getType(input) ? input : record<core::ReshapeOp>(type, unwrap(input));
}

Node CoreGraph::broadcast(Node input, const Shape &sizes) {
  core::TensorType type = getType(input).with(sizes);
  return type == getType(input) ? input : record<core::BroadcastOp>(type, unwrap(input));
}

Node CoreGraph::permute(Node input, const ops::Axes &order) {
  return llvm::is_sorted(order) ? input : record<core::PermuteOp>(unwrap(input), order);
}

Node CoreGraph::slice(Node input, const Shape &starts, const Shape &sizes, const Shape &steps) {
  // A part of an image keeps its channels last, which ops see by the permutation on top.
  if (auto permuted = unwrap(input).getDefiningOp<core::PermuteOp>();
      permuted && followsConvolution(input)) {
    ops::Axes order = permuted.getOrder();
    auto asStored = [&](const Shape &values) {
      Shape stored(values.size());
      for (auto [axis, value] : llvm::zip(order, values))
        stored[axis] = value;
      return stored;
    };
    return permute(record<core::SliceOp>(getType(input).with(asStored(sizes)), permuted.getInput(),
                                         asStored(starts), asStored(steps)),
                   order);
  }
  return record<core::SliceOp>(getType(input).with(sizes), unwrap(input), starts, steps);
}

Node CoreGraph::strided(Node input, SymInt offset, const Shape &sizes, const Shape &strides) {
  return record<core::StridedOp>(getType(input).with(sizes), unwrap(input), offset, strides);
}

Node CoreGraph::bitcast(Node input, DType dtype, const Shape &sizes) {
  if (getDType(input) == dtype)
    return reshape(input, sizes);
  return record<core::BitcastOp>(getType(dtype, sizes), unwrap(input));
}

Node CoreGraph::insert(Node target, Node update, const Shape &starts, const Shape &steps) {
  return record<core::InsertOp>(getType(target), unwrap(target), unwrap(update), starts, steps);
}

Node CoreGraph::gather(Node input, const std::vector<Node> &indices) {
  Shape sizes = getSizes(indices.front());
  llvm::append_range(sizes, getType(input).getSizes().drop_front(indices.size()));
  return record<core::GatherOp>(getType(input).with(sizes), unwrap(input), unwrapAll(indices));
}

Node CoreGraph::scatter(Combiner combiner, Node target, Node update,
                        const std::vector<Node> &indices) {
  return record<core::ScatterOp>(getType(target), combiner, unwrap(target), unwrap(update),
                                 unwrapAll(indices));
}

Node CoreGraph::reduce(Combiner combiner, Node input, const ops::Axes &axes) {
  Shape kept;
  for (auto [axis, size] : llvm::enumerate(getType(input).getSizes()))
    if (!llvm::is_contained(axes, axis))
      kept.push_back(size);
  return record<core::ReduceOp>(getType(input).with(kept), combiner, unwrap(input), axes);
}

Node CoreGraph::scan(Combiner combiner, Node input, int64_t axis) {
  return record<core::ScanOp>(getType(input), combiner, unwrap(input), axis);
}

Node CoreGraph::sort(Node keys, SymInt count) {
  Shape sizes = getSizes(keys);
  sizes.back() = count;
  return record<core::SortOp>(getType(DType::I64, sizes), unwrap(keys));
}

Node CoreGraph::fourier(Node input, SymInt length, bool isInverse, SymInt count, DType dtype) {
  Shape sizes = getSizes(input);
  sizes[1] = count;
  return record<core::FourierOp>(getType(dtype, sizes), unwrap(input), length, isInverse);
}

Node CoreGraph::matmul(Node lhs, Node rhs) {
  Shape sizes = getSizes(lhs);
  sizes.back() = getType(rhs).getSizes().back();
  return record<core::MatmulOp>(getType(getComputeType(getDType(lhs)), sizes), unwrap(lhs),
                                unwrap(rhs));
}

Node CoreGraph::convolution(ConvolutionKind kind, Node lhs, Node rhs, const Shape &sizes,
                            const ops::ConvolutionGeometry &geometry) {
  const auto &[strides, dilations, before, after, groups, channelsFirst] = geometry;
  return record<core::ConvolutionOp>(getType(getComputeType(getDType(lhs)), sizes), kind,
                                     unwrap(lhs), unwrap(rhs), mlir::Value(), strides, dilations,
                                     before, after, groups, channelsFirst);
}

void CoreGraph::check(SymBool condition, const ops::Message &message) {
  if (condition.isFalse()) {
    std::vector<std::string> values;
    for (SymInt value : message.values)
      values.push_back(toString(value));
    throw Error(fillPlaceholders(message.pattern, values));
  }
  if (!condition.isTrue())
    create<core::CheckOp>(condition.asInt(), convert(message));
}

/// Whether both are the same value, or come from the same values by a few equal steps.
static bool isComputedAlike(mlir::Value lhs, mlir::Value rhs, int stepsLeft = 6) {
  mlir::Operation *left = lhs.getDefiningOp(), *right = rhs.getDefiningOp();
  if (lhs == rhs || !left || !right || stepsLeft == 0)
    return lhs == rhs;
  auto isAlike = [&](mlir::Value first, mlir::Value second) {
    return isComputedAlike(first, second, stepsLeft - 1);
  };
  return left->getName() == right->getName() && lhs.getType() == rhs.getType() &&
         left->getNumResults() == 1 && mlir::isPure(left) &&
         left->getAttrDictionary() == right->getAttrDictionary() &&
         llvm::equal(left->getOperands(), right->getOperands(), isAlike);
}

SymInt CoreGraph::readInteger(Node input, Range range) {
  for (Body *body = current; body; body = body->parent)
    if (auto found = body->reads.find(unwrap(input)); found != body->reads.end())
      return found->second;
  // Exports repeat work, such as `nonzero` of one mask, and the sizes should come out equal.
  auto hasSameRange = [&](SymInt symbol) {
    return symbol.getRange().min == range.min && symbol.getRange().max == range.max;
  };
  for (Body *body = current; body; body = body->parent)
    for (auto [value, symbol] : body->reads)
      if (hasSameRange(symbol) && isComputedAlike(value, unwrap(input)))
        return symbol;
  Node value = cast(input, DType::I64);
  if (getDType(input) == DType::Bool) {
    range = {0, 1};
  } else {
    Node valid =
        map(MapKind::And, {map(MapKind::LessEqual, {constant(DType::I64, range.min), value}),
                           map(MapKind::LessEqual, {value, constant(DType::I64, range.max)})});
    value = guard(value, valid, {"expected an int from {} to {}, got {}", {range.min, range.max}});
  }
  SymInt symbol = addSymbol(range);
  create<core::ReadOp>(symbol, unwrap(value));
  return current->reads[unwrap(input)] = symbol;
}

Node CoreGraph::state(llvm::StringRef name, Node initial) {
  mlir::OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(&bodies.getEntry().getBlock());
  return record<core::StateOp>(getType(initial), name, unwrap(initial));
}

void CoreGraph::enter(Body &body) {
  current = &body;
  builder.setInsertionPointToEnd(&body.getBlock());
}

void CoreGraph::endBody(mlir::ValueRange results, const Shape &integers) {
  create<mlir::func::ReturnOp>(results);
  core::setIntegers(current->function, integers);
}

mlir::ValueRange CoreGraph::branch(SymBool condition, Body &ifTrue, Body &ifFalse,
                                   mlir::TypeRange types, const Shape &symbols) {
  auto op = create<core::BranchOp>(types, condition.asInt(), ifTrue.function.getName(),
                                   ifFalse.function.getName(), mlir::ValueRange(), symbols);
  bodies.attach(op, {&ifTrue, &ifFalse});
  return op.getResults();
}

mlir::ValueRange CoreGraph::loop(SymBool condition, Body &body, mlir::ValueRange carried,
                                 const Shape &symbols, const Shape &initial) {
  auto op = create<core::LoopOp>(body.getBlock().getArgumentTypes(), condition.asInt(),
                                 body.function.getName(), carried, symbols, initial);
  bodies.attach(op, {&body});
  return op.getResults();
}

Node CoreGraph::choose(SymBool condition, llvm::function_ref<Node()> ifTrue,
                       llvm::function_ref<Node()> ifFalse) {
  if (condition.isTrue() || condition.isFalse())
    return condition.isTrue() ? ifTrue() : ifFalse();
  Body &outer = *current, &first = addBody(outer), &second = addBody(outer);
  enter(first);
  Node firstResult = ifTrue();
  enter(second);
  Node secondResult = ifFalse();

  Shape sizes = getSizes(firstResult), symbols, firstSizes, secondSizes;
  for (auto [size, other] : llvm::zip(sizes, getType(secondResult).getSizes()))
    if (size != other) {
      firstSizes.push_back(size);
      secondSizes.push_back(other);
      size = symbols.emplace_back(addSymbol({0, maxSize}));
    }
  endBody(unwrap(secondResult), secondSizes);
  enter(first);
  endBody(unwrap(firstResult), firstSizes);
  enter(outer);
  return wrap(branch(condition, first, second, getType(firstResult).with(sizes), symbols).front());
}

std::vector<Node> CoreGraph::repeat(SymInt limit, const ops::Trip &first,
                                    const ops::TripRecorder &trip) {
  Body &outer = *current, &body = addBody(outer);
  std::vector<Node> nodes = first.carried;
  for (Node &node : nodes)
    node = wrap(body.getBlock().addArgument(getType(node), source.location));
  SymInt index = addSymbol({0, std::clamp<int64_t>(limit.getRange().max, 1, maxSize)});
  enter(body);
  ops::Trip next = trip(index, nodes);

  SymBool condition = index < limit;
  Shape symbols{index}, initial{0}, following{index + 1};
  if (!first.goesOn.isTrue() || !next.goesOn.isTrue()) {
    condition = condition && SymBool::fromBit(symbols.emplace_back(addSymbol({0, 1})));
    initial.push_back(first.goesOn.asInt());
    following.push_back(next.goesOn.asInt());
  }
  endBody(unwrapAll(next.carried), following);
  enter(outer);
  llvm::transform(loop(condition, body, unwrapAll(first.carried), symbols, initial), nodes.begin(),
                  wrap);
  return nodes;
}

Node CoreGraph::expand(Node input, const Shape &sizes) {
  if (getType(input).getRank() == 0)
    input = reshape(input, Shape(sizes.size(), 1));
  return broadcast(input, sizes);
}

Node CoreGraph::conform(Node input, const Shape &sizes) {
  Shape actual = getSizes(input);
  if (actual.size() != sizes.size())
    fail("expected sizes {}, got {}", sizes, actual);
  for (auto [axis, got, wanted] : llvm::enumerate(actual, sizes))
    check(eq(got, wanted),
          {"dimension {} has size {}, but must have size {}", {int64_t(axis), got, wanted}});
  return reshape(input, sizes);
}

} // namespace rushlight::trace
