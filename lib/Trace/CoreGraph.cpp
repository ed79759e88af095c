#include "CoreGraph.h"

#include "rushlight/Support/Error.h"

#include <llvm/ADT/SmallVectorExtras.h>

namespace rushlight::trace {

using ops::Node;

static llvm::SmallVector<mlir::Value> unwrapAll(const std::vector<Node> &nodes) {
  return llvm::map_to_vector(nodes, unwrap);
}

core::MessageAttr CoreGraph::convert(const ops::Message &message) const {
  mlir::MLIRContext *context = builder.getContext();
  return core::MessageAttr::get(context, source.opName.str() + ": " + message.pattern,
                                core::SizesAttr::get(context, message.values));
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

Node CoreGraph::matmul(Node lhs, Node rhs) {
  Shape sizes = getSizes(lhs);
  sizes.back() = getType(rhs).getSizes().back();
  return record<core::MatmulOp>(getType(getComputeType(getDType(lhs)), sizes), unwrap(lhs),
                                unwrap(rhs));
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
