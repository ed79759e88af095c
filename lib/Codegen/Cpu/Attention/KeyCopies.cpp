#include "KeyCopies.h"

#include "Common/Arithmetic.h"
#include "HiddenKeys.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

namespace {
enum Finding : int64_t { Unchecked, Moderate, Extreme };
} // namespace

KeyCopies::KeyCopies(KernelEmitter &emitter, const AttentionProblem &problem,
                     const AttentionSchedule &schedule)
    : blockCount(ceilDiv(problem.keys, schedule.blockKeys)), emitter(emitter), problem(problem),
      schedule(schedule), depth(getWhole(problem.depthVariable, problem.depth)),
      columns(getWhole(problem.columnVariable, problem.columns)) {
  SymInt rows = where(schedule.keepsCopies, blockCount, 1) * schedule.blockKeys;
  auto reserve = [&](SymInt stride) -> Matrix {
    return {emitter.reserveScratch(rows * stride * sizeof(float)), DType::F32, stride};
  };
  int64_t height = schedule.valueTile.rows;
  keyRows = reserve(ceilDiv(problem.depth, problem.lanes) * problem.lanes);
  valueRows = reserve(getSpreadStride(ceilDiv(problem.columns, height) * height, problem.lanes));
  findings = emitter.reserveScratch(blockCount * sizeof(Finding));
}

void KeyCopies::beginItem(const Point &point, SymInt head) {
  batch = point;
  hasCopies = emitter.keepBlock(head);
}

KeyBlock KeyCopies::getBlock(SymInt number) {
  SymInt row = emitter.let(where(schedule.keepsCopies, number * schedule.blockKeys, 0));
  KeyBlock block{
      number,
      codegen::getBlock(emitter, problem.keyVariable, problem.keys, number, schedule.blockKeys),
      getSubmatrix(emitter, keyRows, row), getSubmatrix(emitter, valueRows, row)};
  emitter.when(!hasCopies, [&] {
    emitMatrixCopy(emitter, emitter.getBody(KeyBody), batch, block.keys, depth, block.keyRows,
                   problem.lanes);
    emitMatrixCopy(emitter, emitter.getBody(ValueBody), batch, block.keys, columns, block.valueRows,
                   problem.lanes);
    emitter.store(emitter.evaluate(Unchecked), findings, DType::I64, number);
  });
  return block;
}

Value KeyCopies::isModerate(const KeyBlock &block) {
  auto check = [&](const Matrix &matrix, const Span &width) {
    return HiddenKeys::isModerate(emitter, matrix, block.keys.count, width, problem.lanes);
  };
  auto is = [&](Finding finding) {
    return emitMap(emitter, MapKind::Equal, DType::I64,
                   {emitter.load(findings, DType::I64, block.number), emitter.evaluate(finding)});
  };
  emitter.when(is(Unchecked), [&] {
    Value both = emitMap(emitter, MapKind::And, DType::Bool,
                         {check(block.keyRows, depth), check(block.valueRows, columns)});
    emitter.store(emitter.select(both, emitter.evaluate(Moderate), emitter.evaluate(Extreme)),
                  findings, DType::I64, block.number);
  });
  return is(Moderate);
}
