#include "OnlineSoftmax.h"

#include "Common/Arithmetic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cmath>
#include <numbers>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
namespace arith = mlir::arith;
using mlir::Value;

static constexpr int64_t fractionBits = 23, exponentBias = 127;

Value SoftmaxBlend::apply(CodeBuilder &builder, Value old, Value added) const {
  return emitMultiplyAdd(builder, DType::F32, added, newFactor,
                         builder.make<arith::MulFOp>(old, oldFactor));
}

void codegen::updateRow(KernelEmitter &emitter, const Matrix &row, SymInt length, int64_t lanes,
                        llvm::function_ref<Value(Value, SymInt)> update) {
  Lanes whole{lanes};
  emitter.loop(ceilDiv(length, lanes), [&](SymInt vector) {
    SymInt position = vector * lanes + whole.getLane();
    emitter.store(update(emitter.load(row.pointer, row.dtype, position, whole), position),
                  row.pointer, row.dtype, position, whole);
  });
}

SoftmaxWeights::SoftmaxWeights(KernelEmitter &emitter, const AttentionProblem &problem,
                               const OnlineSoftmax &softmax, std::optional<int64_t> summedKeys)
    : emitter(emitter), problem(problem), softmax(softmax), isCheap(summedKeys.has_value()),
      halvings(llvm::Log2_64_Ceil(summedKeys.value_or(1))) {}

Value SoftmaxWeights::number(double value) {
  return emitter.constant(mlir::VectorType::get(problem.lanes, emitter.getF32Type()), value);
}

/// The cheap one is 2^n * e^r, with a minimax fit for the second factor. It takes half the steps of
/// the `exp` for any argument, most of which serve the ends of the range.
Value SoftmaxWeights::emitExp(Value x, int64_t shiftDown) {
  auto raiseTo = [&](Value least) {
    return emitter.select(emitter.make<arith::CmpFOp>(arith::CmpFPredicate::OGT, x, least), x,
                          least);
  };
  if (!isCheap)
    return emitMap(emitter, MapKind::Exp, DType::F32, {raiseTo(number(-INFINITY))});
  auto multiplyAdd = [&](Value lhs, Value rhs, Value sum) {
    return emitMultiplyAdd(emitter, DType::F32, lhs, rhs, sum);
  };
  auto leastN = double(shiftDown - exponentBias);
  x = raiseTo(number(leastN * std::numbers::ln2));
  // Adding this rounds to n, and leaves the result's exponent field in the low bits. For the least
  // n that is 0, as is the result.
  Value shift = number(0x1.8p23 - leastN);
  Value shifted = multiplyAdd(x, number(std::numbers::log2e), shift);
  Value rest =
      multiplyAdd(emitter.make<arith::SubFOp>(shifted, shift), number(-std::numbers::ln2), x);
  Value fit = number(0.0082902294);
  for (double coefficient : {0.0418983901, 0.166676401, 0.499991461, 0.999999705, 1.0})
    fit = multiplyAdd(fit, rest, number(coefficient));
  mlir::Type integers = CodeBuilder::getTypeLike(x, emitter.getI32Type());
  Value power = emitter.make<arith::ShLIOp>(emitter.make<arith::BitcastOp>(integers, shifted),
                                            emitter.integer(integers, fractionBits));
  return emitter.make<arith::MulFOp>(fit, emitter.make<arith::BitcastOp>(x.getType(), power));
}

SoftmaxState SoftmaxWeights::getInitialState() { return {number(-INFINITY), number(0)}; }

Value SoftmaxWeights::getWeight(Value score, Value max) {
  return emitExp(emitter.make<arith::SubFOp>(score, max), halvings);
}

Value SoftmaxWeights::rescale(const SoftmaxState &state, Value max) {
  return emitter.make<arith::MulFOp>(state.total,
                                     emitExp(emitter.make<arith::SubFOp>(state.max, max), 0));
}

/// A total that is not 0 is at least the weight of the maximum.
Value SoftmaxWeights::divideByTotal(Value value, Value total) {
  Value least = number(std::ldexp(1.0, -halvings));
  return emitter.make<arith::DivFOp>(
      value, emitter.select(emitter.make<arith::CmpFOp>(arith::CmpFPredicate::OGT, total, least),
                            total, least));
}

SoftmaxBlend SoftmaxWeights::addBlock(const SoftmaxState &old, const SoftmaxState &block) {
  Value kept = rescale(old, block.max), total = emitter.make<arith::AddFOp>(kept, block.total);
  return {{block.max, total}, divideByTotal(kept, total), divideByTotal(number(1), total)};
}

SoftmaxBlend SoftmaxWeights::merge(const SoftmaxState &old, const SoftmaxState &other) {
  Value max = emitCombine(emitter, Combiner::Max, DType::F32, old.max, other.max);
  Value kept = rescale(old, max), added = rescale(other, max);
  Value total = emitter.make<arith::AddFOp>(kept, added);
  return {{max, total}, divideByTotal(kept, total), divideByTotal(added, total)};
}

SoftmaxState SoftmaxWeights::getStateOfEqualScores(Value score, SymInt count) {
  Value keys = emitCast(emitter, emitter.evaluate(count), DType::I64, DType::F32);
  return {emitter.splat(score, problem.lanes),
          emitter.make<arith::MulFOp>(emitter.splat(keys, problem.lanes),
                                      number(std::ldexp(1.0, -halvings)))};
}

Value SoftmaxWeights::finish(Point point, const SoftmaxState &state) {
  Value hasKeys = emitCast(emitter, emitter.evaluate(problem.keys), DType::I64, DType::Bool);
  auto setRowValue = [&](Value value, Value vector) {
    point.values[value] =
        point.lanes.width > 1 ? vector : emitter.make<mlir::vector::ExtractOp>(vector, 0);
  };
  setRowValue(softmax.max, state.max);
  Value shift = emitter.splat(emitter.compute(softmax.shift, point), problem.lanes);
  // The difference is 0 if the shift is finite, and else NaN.
  Value total =
      emitMultiplyAdd(emitter, DType::F32, rescale(state, shift), number(std::ldexp(1.0, halvings)),
                      emitter.make<arith::SubFOp>(shift, shift));
  total = emitter.select(hasKeys, total, number(0));
  // The mean stands for one key that has the whole total.
  setRowValue(softmax.total, total);
  setRowValue(softmax.exponential, total);
  return emitter.select(hasKeys, emitter.run(emitter.getBody(SoftmaxBody), point), number(0));
}
