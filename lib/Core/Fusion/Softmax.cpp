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
