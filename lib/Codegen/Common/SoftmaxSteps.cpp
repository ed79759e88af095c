#include "SoftmaxSteps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

OpSet codegen::findFollowers(mlir::Block &body, llvm::function_ref<bool(Operation &)> isSource) {
  OpSet found;
  auto isFound = [&](Value value) { return found.contains(value.getDefiningOp()); };
  for (Operation &op : body)
    if (isSource(op) || (!mlir::isa<AccumulateOp>(op) && llvm::any_of(op.getOperands(), isFound)))
      found.insert(&op);
  return found;
}

OpSet codegen::findOpsOfKey(mlir::Block &body, SymInt keyVariable) {
  return findFollowers(body, [&](Operation &op) {
    return BodyEvaluator::getExpression(&op).dependsOn(keyVariable) || mlir::isa<ProductOp>(op);
  });
}

/// The exponential that `probability` is a multiple of, by a factor that is the same for all keys.
/// The kernel's `softmax` vouches that any other side of a select is 0.
static Value findExponential(Value probability, const OpSet &ofKey) {
  auto map = probability.getDefiningOp<MapOp>();
  if (!map || map.getKind() == MapKind::Exp)
    return map;
  auto operands = llvm::filter_to_vector(
      map->getOperands(), [&](Value value) { return ofKey.contains(value.getDefiningOp()); });
  bool isFactor = llvm::is_contained({MapKind::Mul, MapKind::Div, MapKind::Select}, map.getKind());
  return isFactor && operands.size() == 1 ? findExponential(operands[0], ofKey) : Value();
}

std::optional<OnlineSoftmax> OnlineSoftmax::find(KernelOp kernel, const AttentionAxes &axes,
                                                 bool ignoresRounding) {
  if (!kernel.getSoftmax() || axes.dtype != DType::F32)
    return std::nullopt;
  mlir::Block &body = kernel.getBodies()[SoftmaxBody].front();
  OpSet ofKey = findOpsOfKey(body, axes.keyVariable);
  auto accumulations = llvm::to_vector(body.getOps<AccumulateOp>());
  Value exponential = accumulations[1].getValue();
  Value probability = body.back().getOperand(0);
  while (ignoresRounding && probability.getDefiningOp<CastOp>())
    probability = probability.getDefiningOp()->getOperand(0);
  if (findExponential(probability, ofKey) != exponential ||
      llvm::any_of(ofKey, BodyEvaluator::isEffect))
    return std::nullopt;
  Operation *shifted = exponential.getDefiningOp()->getOperand(0).getDefiningOp();
  return OnlineSoftmax{.product = *body.getOps<ProductOp>().begin(),
                       .score = kernel.getSoftmaxScores(),
                       .max = accumulations[0],
                       .shift = shifted->getOperand(1),
                       .exponential = exponential,
                       .total = accumulations[1]};
}

static bool isParameter(Value value) { return value.getDefiningOp<ParameterOp>() != nullptr; }

/// Whether the way from the product to `score` only scales it, adds to it and replaces it.
static bool isMaskedProduct(Value score, const llvm::DenseSet<Value> &followsProduct) {
  Operation *op = score.getDefiningOp();
  if (mlir::isa<ProductOp>(op))
    return true;
  auto inputs = llvm::filter_to_vector(op->getOperands(),
                                       [&](Value value) { return followsProduct.contains(value); });
  if (inputs.size() != 1)
    return false;
  auto map = mlir::dyn_cast<MapOp>(op);
  auto is = [&](auto... kinds) { return map && ((map.getKind() == kinds) || ...); };
  bool isPlain = mlir::isa<CastOp>(op)
                     ? isFloat(getTensorType(score).getDType())
                     : is(MapKind::Add, MapKind::Sub, MapKind::Select, MapKind::Tanh) ||
                           (is(MapKind::Mul, MapKind::Div) && isParameter(op->getOperand(1)));
  return isPlain && isMaskedProduct(inputs[0], followsProduct);
}

bool codegen::hasMaskedScores(KernelOp kernel, SymInt keyVariable) {
  if (!kernel.getSoftmax())
    return false;
  Value score = kernel.getSoftmaxScores();
  mlir::Block &body = *score.getParentBlock();
  auto dependsOnKey = [&](Operation &op) {
    return BodyEvaluator::getExpression(&op).dependsOn(keyVariable);
  };
  if (getDType(score) != DType::F32 || llvm::none_of(body, dependsOnKey))
    return false;

  llvm::DenseSet<Value> followsProduct = {*body.getOps<ProductOp>().begin()};
  for (Operation &op : body)
    if (llvm::any_of(op.getOperands(), [&](Value value) { return followsProduct.contains(value); }))
      followsProduct.insert_range(op.getResults());
  return isMaskedProduct(score, followsProduct);
}
