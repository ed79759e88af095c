#include "PrimitiveBuilder.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using mlir::Value;

Value PrimitiveBuilder::fill(TensorType type, uint64_t bits) {
  DType dtype = type.getDType();
  Value element =
      make<ConstantOp>(getTensor(dtype, {}), bits & llvm::maxUIntN(getByteSize(dtype) * 8));
  return broadcast(reshape(element, Shape(type.getRank(), 1)), type.getShape());
}

Value PrimitiveBuilder::fillLike(Value like, SymInt value) {
  TensorType type = getTensorType(like);
  if (std::optional<int64_t> known = value.getConstant())
    return fill(type, isFloat(type.getDType()) ? encodeFloat(*known, type.getDType()) : *known);
  Value element = cast(make<SizeOp>(getTensor(DType::I64, {}), value), type.getDType());
  return broadcast(reshape(element, Shape(type.getRank(), 1)), type.getShape());
}

Value PrimitiveBuilder::iota(const Shape &sizes, size_t axis) {
  Shape line(sizes.size(), 1);
  line[axis] = sizes[axis];
  return broadcast(reshape(make<IotaOp>(getTensor(DType::I64, {sizes[axis]})), line), sizes);
}

Value PrimitiveBuilder::getPositions(const Shape &sizes, SymInt offset, const Shape &strides) {
  Shape covered(sizes.size(), 1);
  Value positions = fillLike(fill(getTensor(DType::I64, covered), 0), offset);
  for (auto [axis, size, stride] : llvm::enumerate(sizes, strides)) {
    if (size == 1 || stride == 0)
      continue;
    Shape line(sizes.size(), 1);
    line[axis] = covered[axis] = size;
    Value steps = stride == 1 ? iota(line, axis) : map(MapKind::Mul, iota(line, axis), stride);
    positions = map(MapKind::Add, {broadcast(positions, covered), broadcast(steps, covered)});
  }
  return broadcast(positions, sizes);
}

Value PrimitiveBuilder::cast(Value input, DType dtype) {
  TensorType type = getTensorType(input).with(dtype);
  return type == input.getType() ? input : make<CastOp>(type, input);
}

Value PrimitiveBuilder::reshape(Value input, const Shape &sizes) {
  TensorType type = getTensorType(input).with(sizes);
  return type == input.getType() ? input : make<ReshapeOp>(type, input);
}

Value PrimitiveBuilder::flatten(Value input) {
  return reshape(input, {getTensorType(input).getElementCount()});
}

Value PrimitiveBuilder::broadcast(Value input, const Shape &sizes) {
  TensorType type = getTensorType(input).with(sizes);
  return type == input.getType() ? input : make<BroadcastOp>(type, input);
}

Value PrimitiveBuilder::slice(Value input, size_t axis, SymInt start, SymInt count) {
  Shape sizes = getTensorType(input).getShape(), starts(sizes.size(), 0);
  sizes[axis] = count;
  starts[axis] = start;
  return make<SliceOp>(getTensorType(input).with(sizes), input, starts, Shape(sizes.size(), 1));
}

Value PrimitiveBuilder::insert(Value target, Value update, size_t axis, SymInt start) {
  Shape starts(getTensorType(target).getRank(), 0);
  starts[axis] = start;
  return make<InsertOp>(target.getType(), target, update, starts, Shape(starts.size(), 1));
}

uint64_t exporter::getIdentity(Combiner combiner, DType dtype) {
  bool isProduct = combiner == Combiner::Product, isMin = combiner == Combiner::Min;
  if (isProduct || combiner == Combiner::Sum)
    return isFloat(dtype) ? encodeFloat(isProduct, dtype) : isProduct;
  if (isFloat(dtype))
    return encodeFloat(isMin ? INFINITY : -INFINITY, dtype);
  if (dtype == DType::Bool || dtype == DType::U8)
    return !isMin ? 0 : dtype == DType::Bool ? 1 : UINT8_MAX;
  return uint64_t(llvm::maxIntN(getByteSize(dtype) * 8)) + !isMin;
}

MapKind exporter::getMapKind(Combiner combiner) {
  using enum MapKind;
  return combiner == Combiner::Sum       ? Add
         : combiner == Combiner::Product ? Mul
         : combiner == Combiner::Min     ? Min
                                         : Max;
}

ConstantOp exporter::findRepeatedConstant(Value value) {
  while (mlir::isa_and_present<BroadcastOp, ReshapeOp, PermuteOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value.getDefiningOp<ConstantOp>();
}

TensorType exporter::getMatrixType(TensorType type) {
  Shape sizes = type.getSizes().take_back(2).vec();
  if (SymInt batch = product(type.getSizes().drop_back(2).vec()); batch != 1)
    sizes.insert(sizes.begin(), batch);
  return type.with(sizes);
}

bool exporter::isDecidedAtRunTime(BroadcastOp op) {
  for (auto [from, to] : llvm::zip(op.getInput().getType().getSizes(), op.getType().getSizes()))
    if (from != 1 && from != to)
      return true;
  return false;
}
