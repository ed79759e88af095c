#include "KeyParts.h"

#include "BoxEvaluator.h"
#include "Common/Arithmetic.h"
#include "rushlight/Core/Indexing.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

namespace {
enum Note : int64_t { IsUsedNote, MaxNote, TotalNote, NoteCount };
} // namespace

SymInt codegen::countUsedParts(const AttentionProblem &problem, const AttentionSchedule &schedule) {
  return schedule.parts == 1 ? 1 : min(ceilDiv(problem.keys, schedule.blockKeys), schedule.parts);
}

SymInt PartRecord::getLength(const AttentionProblem &problem) {
  return roundUp(problem.columns, problem.lanes) + roundUp(NoteCount, problem.lanes);
}

PartRecord::PartRecord(KernelEmitter &emitter, const AttentionProblem &problem, const Point &row,
                       SymInt part, SymInt parts)
    : emitter(emitter), lanes(problem.lanes), notes(roundUp(problem.columns, problem.lanes)) {
  Shape variables = emitter.kernel.getParallelVariables();
  SymInt number = emitter.place(core::linearize(llvm::ArrayRef(variables).drop_back(),
                                                emitter.kernel.getParallel().drop_back()),
                                row);
  Matrix all{emitter.getPointer(emitter.kernel.getPointerCount() - 1), DType::F32,
             getLength(problem)};
  mean = getSubmatrix(emitter, all, number * parts + part);
}

void PartRecord::storeIsUsed(SymBool isUsed) {
  emitter.store(emitCast(emitter, emitter.evaluate(isUsed.asInt()), DType::I64, DType::I32),
                mean.pointer, DType::I32, notes + IsUsedNote);
}

SymBool PartRecord::loadIsUsed() {
  Value isUsed = emitter.load(mean.pointer, DType::I32, notes + IsUsedNote);
  return toCondition(emitter, emitCast(emitter, isUsed, DType::I32, DType::Bool));
}

void PartRecord::storeState(const SoftmaxState &state) {
  for (auto [note, vector] : {std::pair(MaxNote, state.max), std::pair(TotalNote, state.total)})
    emitter.store(emitter.make<mlir::vector::ExtractOp>(vector, 0), mean.pointer, DType::F32,
                  notes + note);
}

SoftmaxState PartRecord::loadState() {
  auto read = [&](Note note) {
    return emitter.splat(emitter.load(mean.pointer, DType::F32, notes + note), lanes);
  };
  return {read(MaxNote), read(TotalNote)};
}

void codegen::finishRow(KernelEmitter &emitter, const AttentionProblem &problem,
                        SoftmaxWeights &weights, const Point &row, const SoftmaxState &state,
                        const Matrix &mean) {
  Value factor = weights.finish(row, state);
  updateRow(emitter, mean, problem.columns, problem.lanes, [&](Value old, SymInt) {
    return emitMap(emitter, MapKind::Mul, DType::F32, {old, factor});
  });
  emitProductRow(emitter, emitter.getBody(ResultBody), row, problem.getColumns(), mean,
                 problem.lanes);
}

Workload codegen::emitMergeOfParts(KernelEmitter &emitter, const AttentionProblem &problem,
                                   const OnlineSoftmax &softmax) {
  SoftmaxWeights weights(emitter, problem, softmax);
  SymInt parts = problem.keys, width = roundUp(problem.columns, problem.lanes);
  Matrix mean{emitter.reserveScratch(width * sizeof(float)), DType::F32, width};
  Shape variables = problem.batchVariables, extents = problem.batchExtents;
  variables.push_back(problem.queryVariable);
  extents.push_back(problem.queries);

  emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
    Point row = emitter.locate(emitter.begin + offset, variables, extents);
    SoftmaxState initial = weights.getInitialState();
    updateRow(emitter, mean, problem.columns, problem.lanes,
              [&](Value, SymInt) { return initial.total; });
    auto addPart = [&](SymInt part, const Values &before) {
      PartRecord record(emitter, problem, row, part, parts);
      return emitter.loop(record.loadIsUsed().asInt(), before, [&](SymInt, const Values &old) {
        SoftmaxBlend blend = weights.merge({old[0], old[1]}, record.loadState());
        updateRow(emitter, mean, problem.columns, problem.lanes, [&](Value own, SymInt columns) {
          return blend.apply(
              emitter, own,
              emitter.load(record.mean.pointer, DType::F32, columns, {problem.lanes}));
        });
        return Values{blend.state.max, blend.state.total};
      });
    };
    Values state = emitter.loop(parts, {initial.max, initial.total}, addPart);
    finishRow(emitter, problem, weights, row, {state[0], state[1]}, mean);
  });
  constexpr int64_t cyclesPerPart = 20, cyclesPerVector = 2;
  SymInt rows = product(extents);
  return {rows,
          rows * (parts + 2) * (cyclesPerPart + floorDiv(width, problem.lanes) * cyclesPerVector)};
}
