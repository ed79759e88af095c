#include "BlockMasks.h"

#include "BoxEvaluator.h"
#include "Common/Arithmetic.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

BlockMasks::BlockMasks(KernelEmitter &emitter, const AttentionProblem &problem,
                       const AttentionSchedule &schedule, const OnlineSoftmax &softmax)
    : emitter(emitter), schedule(schedule), whole{problem.lanes} {
  mlir::Block &body = emitter.getBody(SoftmaxBody);
  auto findUsers = [&](SymInt variable) {
    return findFollowers(
        body, [&](Operation &op) { return KernelEmitter::getExpression(&op).dependsOn(variable); });
  };
  OpSet ofProduct = findFollowers(body, llvm::IsaPred<ProductOp>);
  OpSet ofKey = findUsers(problem.keyVariable), ofQuery = findUsers(problem.queryVariable);
  OpSet scattered = findFollowers(body, [&](Operation &op) {
    if (!mlir::isa<LoadOp>(op) || !ofKey.contains(&op))
      return false;
    std::optional<SymInt> stride =
        emitter.getStride(KernelEmitter::getExpression(&op), problem.queryVariable, problem.lanes);
    return op.getNumOperands() > 0 || !(stride == SymInt(0) || stride == SymInt(1));
  });

  llvm::SetVector<Value> needed;
  needed.insert(softmax.score);
  for (size_t next = 0; next < needed.size(); ++next) {
    Value value = needed[next];
    Operation *op = value.getDefiningOp();
    bool fitsF32 = llvm::is_contained({DType::F32, DType::Bool}, getTensorType(value).getDType());
    if (!ofProduct.contains(op) && !ofKey.contains(op)) {
      invariants.push_back(value);
    } else if (!ofProduct.contains(op) && ofQuery.contains(op) && fitsF32) {
      Value memory =
          emitter.reserveScratch(schedule.blockKeys * schedule.blockRows * sizeof(float));
      masks.push_back({value, scattered.contains(op), {memory, DType::F32, schedule.blockRows}});
    } else {
      needed.insert_range(op->getOperands());
    }
  }
}

void BlockMasks::prepare(const QueryBlock &queryBlock, const Span &keyBlock) {
  block = queryBlock;
  keys = keyBlock;
  for (Point &vector : block.vectors)
    for (Value invariant : invariants)
      emitter.compute(invariant, vector);
  BoxEvaluator box(emitter, block.head, {block.queries, keys});
  for (Mask &mask : masks) {
    auto read = [&](Point &at) {
      return emitCast(emitter, emitter.compute(mask.value, at),
                      getTensorType(mask.value).getDType(), DType::F32);
    };
    SymBool isUniform = box.findUniform(mask.value).holds;
    mask.stride = emitter.let((!isUniform).asInt(), 1) * schedule.blockRows;
    Span rows = keys;
    if (!isUniform.isFalse())
      rows = {keys.variable, keys.first, emitter.let(where(isUniform, 1, keys.count))};
    emitMatrixCopy(emitter, read, mask.liesAlongKeys, block.head, rows, block.queries, mask.copy,
                   whole.width);
  }
}

Point BlockMasks::getScorePoint(SymInt offset, size_t vector) {
  Point point = block.vectors[vector].with(keys.variable, keys.first + offset);
  for (const Mask &mask : masks) {
    Value copied =
        emitter.load(mask.copy.pointer, DType::F32,
                     offset * mask.stride + vector * whole.width + whole.getLane(), whole);
    point.values[mask.value] =
        emitCast(emitter, copied, DType::F32, getTensorType(mask.value).getDType());
  }
  return point;
}

Span BlockMasks::findVisible(const HiddenKeys &hidden, Value bound) {
  auto isVisible = [&](SymInt offset) {
    Value isSeen = emitter.integer(emitter.getI1Type(), 0);
    for (size_t vector = 0; vector < block.vectors.size(); ++vector)
      isSeen = emitCombine(emitter, Combiner::Max, DType::Bool, isSeen,
                           hidden.isVisible(emitter, getScorePoint(offset, vector), bound));
    return emitCombineLanes(emitter, Combiner::Max, DType::Bool, isSeen);
  };
  SymBool isAllHidden = hidden.areAllHidden(emitter, block.head, {block.queries, keys}, bound);
  SymInt end = HiddenKeys::countUpToLast(
      emitter, emitter.let((!isAllHidden).asInt() * keys.count, schedule.blockKeys), isVisible);
  SymInt count = HiddenKeys::countUpToLast(
      emitter, end, [&](SymInt back) { return isVisible(emitter.let(max(end - 1 - back, 0))); });
  return {keys.variable, emitter.let(end - count, schedule.blockKeys), count};
}
