#include "Softmax.h"

#include "rushlight/Core/Analysis.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Value;

static MapOp findMap(Value value, MapKind kind) {
  auto map = skipViews(value).getDefiningOp<MapOp>();
  return map && map.getKind() == kind ? map : MapOp();
}

static bool isConstant(Value value, double number) {
  auto constant = skipViews(value).getDefiningOp<ConstantOp>();
  return constant && decodeFloat(constant.getBits(), constant.getType().getDType()) == number;
}

/// What `value` is a view of, less a sink that `kind` has combined with each of its elements.
static Value skipSink(Value value, MapKind kind) {
  MapOp map = findMap(value, kind);
  Value own = skipViews(map ? map.getOperand(0) : value);
  return !map || getTensorType(own).getElementCount() == map.getType().getElementCount() ? own
                                                                                         : map;
}

std::optional<Softmax> Softmax::match(ReduceOp total) {
  MapOp exponentials = findMap(total.getInput(), MapKind::Exp);
  MapOp shifted = exponentials ? findMap(exponentials.getOperand(0), MapKind::Sub) : MapOp();
  if (!shifted || total.getCombiner() != Combiner::Sum)
    return std::nullopt;
  Value scores = skipViews(shifted.getOperand(0));
  auto max = skipSink(shifted.getOperand(1), MapKind::Max).getDefiningOp<ReduceOp>();
  if (!max || max.getCombiner() != Combiner::Max || skipViews(max.getInput()) != scores)
    return std::nullopt;
  return Softmax{scores, max, exponentials, total};
}

bool Softmax::hasProbabilities(Value value) const {
  while (isFloat(getTensorType(value).getDType())) {
    if (auto cast = skipViews(value).getDefiningOp<CastOp>())
      value = cast.getInput();
    else if (MapOp select = findMap(value, MapKind::Select);
             select && isConstant(select.getOperand(1), 0))
      value = select.getOperand(2);
    else
      break;
  }
  auto dividesByTotal = [&](MapOp quotient) {
    return quotient && skipSink(quotient.getOperand(1), MapKind::Add) == total;
  };
  if (MapOp quotient = findMap(value, MapKind::Div))
    return dividesByTotal(quotient) && skipViews(quotient.getOperand(0)) == exponentials;
  MapOp product = findMap(value, MapKind::Mul);
  MapOp reciprocal = product ? findMap(product.getOperand(1), MapKind::Div) : MapOp();
  return dividesByTotal(reciprocal) && isConstant(reciprocal.getOperand(0), 1) &&
         skipViews(product.getOperand(0)) == exponentials;
}

/// Whether `value` has an element for each row of the reduction, and a size of 1 along the row.
static bool keepsAxes(Value value, ReduceOp reduce) {
  Shape sizes = reduce.getInput().getType().getShape();
  for (int64_t axis : reduce.getAxes())
    sizes[axis] = 1;
  auto reshape = value.getDefiningOp<ReshapeOp>();
  return reshape && reshape.getInput() == reduce && reshape.getType().getShape() == sizes;
}

Value core::findSoftmaxFactor(Value probabilities) {
  auto skipBroadcast = [](Value value) -> Value {
    auto broadcast = value.getDefiningOp<BroadcastOp>();
    return broadcast ? broadcast.getInput() : value;
  };
  MapOp product = findMap(probabilities, MapKind::Mul);
  MapOp reciprocal = product ? findMap(product.getOperand(1), MapKind::Div) : MapOp();
  auto total = reciprocal ? skipViews(reciprocal.getOperand(1)).getDefiningOp<ReduceOp>() : nullptr;
  std::optional<Softmax> softmax = total ? Softmax::match(total) : std::nullopt;
  if (!softmax || !softmax->hasProbabilities(probabilities))
    return {};
  // No view on the way may move an element to another row.
  auto max = softmax->max.getDefiningOp<ReduceOp>();
  auto shifted = softmax->exponentials.getDefiningOp()->getOperand(0).getDefiningOp<MapOp>();
  bool isInLine = product.getResult() == probabilities &&
                  product.getOperand(0) == softmax->exponentials &&
                  total.getInput() == softmax->exponentials && shifted &&
                  shifted.getOperand(0) == max.getInput() && max.getAxes() == total.getAxes() &&
                  keepsAxes(skipBroadcast(shifted.getOperand(1)), max) &&
                  skipBroadcast(product.getOperand(1)) == reciprocal.getResult() &&
                  keepsAxes(reciprocal.getOperand(1), total);
  return isInLine ? product.getOperand(1) : Value();
}
