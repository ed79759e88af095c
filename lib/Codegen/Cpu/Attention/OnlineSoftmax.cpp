#include "OnlineSoftmax.h"

#include "Common/Arithmetic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <cmath>
#include <numbers>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
namespace arith = mlir::arith;
using mlir::Operation;
using mlir::Value;

static constexpr int64_t fractionBits = 23, exponentBias = 127;

using OpSet = llvm::DenseSet<Operation *>;

/// The ops for which `isSource` holds, and those that follow from them for the same key.
static OpSet findFollowers(mlir::Block &body, llvm::function_ref<bool(Operation &)> isSource) {
  OpSet found;
  auto isFound = [&](Value value) { return found.contains(value.getDefiningOp()); };
  for (Operation &op : body)
    if (isSource(op) || (!mlir::isa<AccumulateOp>(op) && llvm::any_of(op.getOperands(), isFound)))
      found.insert(&op);
  return found;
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

std::optional<OnlineSoftmax> OnlineSoftmax::find(KernelEmitter &emitter,
                                                 const AttentionProblem &problem) {
  if (!emitter.kernel.getSoftmax() || problem.dtype != DType::F32)
    return std::nullopt;
  mlir::Block &body = emitter.getBody(SoftmaxBody);
  auto usesKey = [&](Operation &op) {
    return KernelEmitter::getExpression(&op).dependsOn(problem.keyVariable);
  };
  OpSet ofProduct = findFollowers(body, llvm::IsaPred<ProductOp>);
  OpSet ofKey =
      findFollowers(body, [&](Operation &op) { return usesKey(op) || mlir::isa<ProductOp>(op); });
  OpSet scattered = findFollowers(body, [&](Operation &op) {
    if (!mlir::isa<LoadOp>(op) || !ofKey.contains(&op))
      return false;
    std::optional<SymInt> stride =
        emitter.getStride(KernelEmitter::getExpression(&op), problem.queryVariable, problem.lanes);
    return op.getNumOperands() > 0 || !(stride == SymInt(0) || stride == SymInt(1));
  });

  auto accumulations = llvm::to_vector(body.getOps<AccumulateOp>());
  OnlineSoftmax found{.product = *body.getOps<ProductOp>().begin(),
                      .score = emitter.kernel.getSoftmaxScores(),
                      .max = accumulations[0],
                      .exponential = accumulations[1].getValue(),
                      .total = accumulations[1],
                      .probability = body.back().getOperand(0)};
  if (findExponential(found.probability, ofKey) != found.exponential ||
      llvm::any_of(ofKey, KernelEmitter::isEffect))
    return std::nullopt;

  llvm::SetVector<Value> needed;
  needed.insert(found.score);
  for (size_t next = 0; next < needed.size(); ++next) {
    Value value = needed[next];
    Operation *op = value.getDefiningOp();
    if (!ofKey.contains(op))
      found.invariants.push_back(value);
    else if (scattered.contains(op) && !ofProduct.contains(op))
      found.masks.push_back(value);
    else
      needed.insert_range(op->getOperands());
  }
  auto fitsF32 = [](Value mask) {
    return llvm::is_contained({DType::F32, DType::Bool}, getTensorType(mask).getDType());
  };
  return llvm::all_of(found.masks, fitsF32) ? std::optional(found) : std::nullopt;
}

SoftmaxWeights::SoftmaxWeights(CodeBuilder &builder, const AttentionProblem &problem)
    : builder(builder), problem(problem) {
  mlir::Type bits = builder.getI32Type(), real = builder.getF32Type();
  Value fraction = builder.integer(bits, fractionBits);
  Value twice = builder.make<arith::SIToFPOp>(real, builder.evaluate(2 * max(problem.keys, 1)));
  Value field = builder.make<arith::ShRUIOp>(builder.make<arith::BitcastOp>(bits, twice), fraction);
  Value power = builder.make<arith::BitcastOp>(real, builder.make<arith::ShLIOp>(field, fraction));
  Value exponent = builder.make<arith::SubIOp>(field, builder.integer(bits, exponentBias));
  divisor = builder.splat(power, problem.lanes);
  divisorExponent = builder.splat(builder.make<arith::SIToFPOp>(real, exponent), problem.lanes);
}

Value SoftmaxWeights::number(double value) {
  return builder.constant(mlir::VectorType::get(problem.lanes, builder.getF32Type()), value);
}

/// As 2^n * e^r, with a minimax fit for the second factor. It takes half the steps of the `exp` for
/// any argument, most of which serve the ends of the range.
Value SoftmaxWeights::emitExp(Value x, Value halvings) {
  auto multiplyAdd = [&](Value lhs, Value rhs, Value sum) {
    return emitMultiplyAdd(builder, DType::F32, lhs, rhs, sum);
  };
  Value leastN = builder.make<arith::SubFOp>(halvings, number(exponentBias));
  Value least = builder.make<arith::MulFOp>(leastN, number(std::numbers::ln2));
  x = builder.select(builder.make<arith::CmpFOp>(arith::CmpFPredicate::OGT, x, least), x, least);
  // Adding this rounds to n, and leaves the result's exponent field in the low bits. For the least
  // n that is 0, as is the result.
  Value shift = builder.make<arith::SubFOp>(number(0x1.8p23), leastN);
  Value shifted = multiplyAdd(x, number(std::numbers::log2e), shift);
  Value rest =
      multiplyAdd(builder.make<arith::SubFOp>(shifted, shift), number(-std::numbers::ln2), x);
  Value fit = number(0.0082902294);
  for (double coefficient : {0.0418983901, 0.166676401, 0.499991461, 0.999999705, 1.0})
    fit = multiplyAdd(fit, rest, number(coefficient));
  mlir::Type integers = CodeBuilder::getTypeLike(x, builder.getI32Type());
  Value power = builder.make<arith::ShLIOp>(builder.make<arith::BitcastOp>(integers, shifted),
                                            builder.integer(integers, fractionBits));
  return builder.make<arith::MulFOp>(fit, builder.make<arith::BitcastOp>(x.getType(), power));
}

SoftmaxState SoftmaxWeights::getInitialState() { return {number(-INFINITY), number(0)}; }

Value SoftmaxWeights::getWeight(Value score, Value max) {
  return emitExp(builder.make<arith::SubFOp>(score, max), divisorExponent);
}

Value SoftmaxWeights::getCorrection(Value oldMax, Value newMax) {
  return emitExp(builder.make<arith::SubFOp>(oldMax, newMax), number(0));
}

Value SoftmaxWeights::finish(KernelEmitter &emitter, const OnlineSoftmax &softmax, Point point,
                             const SoftmaxState &state) {
  Value hasKeys = emitCast(builder, builder.evaluate(problem.keys), DType::I64, DType::Bool);
  // The difference is 0 if the maximum is finite, and else NaN.
  Value total = emitMultiplyAdd(builder, DType::F32, state.total, divisor,
                                builder.make<arith::SubFOp>(state.max, state.max));
  point.values[softmax.max] = state.max;
  point.values[softmax.total] = builder.select(hasKeys, total, number(0));
  point.values[softmax.exponential] = divisor;
  return builder.select(hasKeys, emitter.run(emitter.getBody(SoftmaxBody), point), number(0));
}
