#include "TensorBuilder.h"

#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Contraction.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Value;

void Viewed::skipViews() {
  for (; isView(source.getDefiningOp()); source = views.back()->getOperand(0))
    views.push_back(source.getDefiningOp());
}

Value TensorBuilder::fill(TensorType type, double element) {
  DType dtype = type.getDType();
  uint64_t bits = isFloat(dtype) ? encodeFloat(element, dtype)
                                 : int64_t(element) & llvm::maxUIntN(8 * getByteSize(dtype));
  Value scalar = ConstantOp::create(*this, type.with(Shape()), bits);
  return broadcast(reshape(scalar, Shape(type.getRank(), 1)), type.getShape());
}

Value TensorBuilder::cast(Value value, DType dtype) {
  TensorType type = getTensorType(value).with(dtype);
  return type == value.getType() ? value : CastOp::create(*this, type, value);
}

Value TensorBuilder::reshape(Value value, const Shape &sizes) {
  TensorType type = getTensorType(value).with(sizes);
  return type == value.getType() ? value : ReshapeOp::create(*this, type, value);
}

Value TensorBuilder::broadcast(Value value, const Shape &sizes) {
  TensorType type = getTensorType(value).with(sizes);
  return type == value.getType() ? value : BroadcastOp::create(*this, type, value);
}

Value TensorBuilder::applyViews(const Viewed &viewed) {
  Value value = viewed.source;
  for (mlir::Operation *view : llvm::reverse(viewed.views)) {
    mlir::Operation *copy = clone(*view);
    copy->setOperand(0, value);
    copy->getResult(0).setType(
        getTensorType(view->getResult(0)).with(getTensorType(value).getDType()));
    value = copy->getResult(0);
  }
  return value;
}

Value TensorBuilder::map(MapKind kind, Value lhs, Value rhs) {
  Shape sizes = getJointSizes(lhs, rhs);
  return MapOp::create(
      *this, kind,
      {broadcast(lhs, sizes), broadcast(cast(rhs, getTensorType(lhs).getDType()), sizes)});
}

Value TensorBuilder::map(MapKind kind, Value lhs, double rhs) {
  return map(kind, lhs, fill(getTensorType(lhs), rhs));
}

Value TensorBuilder::contract(MapKind kind, Value lhs, Value rhs) {
  Value result = map(kind, lhs, rhs);
  if (isFloat(getTensorType(result).getDType()))
    result.getDefiningOp()->setDiscardableAttr(contractsAttrName, getUnitAttr());
  return result;
}

Value TensorBuilder::reduce(Combiner combiner, Value value, llvm::ArrayRef<int64_t> axes) {
  TensorType type = getTensorType(value);
  Shape kept = type.getShape(), rest = kept;
  for (int64_t axis : llvm::reverse(axes)) {
    kept[axis] = 1;
    rest.erase(rest.begin() + axis);
  }
  return reshape(ReduceOp::create(*this, type.with(rest), combiner, value, axes), kept);
}

Shape core::getJointSizes(Value lhs, Value rhs) {
  Shape sizes = getTensorType(lhs).getShape();
  for (auto [size, other] : llvm::zip_equal(sizes, getTensorType(rhs).getSizes()))
    size = size == 1 ? other : size;
  return sizes;
}
