#include "FlashAttention.h"

#include "BoxEvaluator.h"
#include "Common/Arithmetic.h"
#include "FlashStep.h"
#include "KeyOperands.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

namespace {
class FlashAttention {
public:
  FlashAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                 const AttentionSchedule &schedule, const OnlineSoftmax &softmax)
      : emitter(emitter), problem(problem), schedule(schedule),
        hiddenKeys(HiddenKeys::find(emitter.kernel, problem.keyVariable)), whole{problem.lanes},
        items(emitter, problem, schedule), step(emitter, problem, schedule, softmax, items),
        meanRows(roundUp(problem.columns, schedule.valueTile.rows) + whole.width) {
    auto reserve = [&](SymInt rows, SymInt stride) -> Matrix {
      return {emitter.reserveScratch(rows * stride * sizeof(float)), DType::F32, stride};
    };
    states = {reserve(items.maxGroupItems * problem.depth, schedule.blockRows),
              reserve(items.maxGroupItems * meanRows, schedule.blockRows),
              reserve(items.maxGroupItems * 2, schedule.blockRows)};
    results = reserve(schedule.blockRows, getSpreadStride(problem.columns, whole.width));
    flags = emitter.reserveScratch(FirstPendingFlag + schedule.groupItems);
  }

  Workload emit() {
    items.forEachGroup([&](const QueryGroup &next) {
      group = next;
      emitGroup();
    });
    constexpr int64_t softmaxCycles = 8, cyclesPerCopiedVector = 2;
    SymInt width = problem.depth + problem.columns, heads = product(problem.getKeyBatchExtents());
    SymInt scoreVectors =
        problem.sharingHeads * ceilDiv(problem.queries, whole.width) * problem.keys;
    SymInt copyCycles = problem.keys * ceilDiv(width, whole.width) * cyclesPerCopiedVector;
    return {heads * items.sharingItems,
            heads * (scoreVectors * (floorDiv(width, 2) + softmaxCycles) + 6 * copyCycles),
            copyCycles};
  }

private:
  /// Bools in scratch memory. The first three tell about the group's queries and the block's
  /// copies, and the rest whether each item has yet to go through the keys.
  enum Flag : int64_t { ModerateQueries, CheckedCopies, ModerateCopies, FirstPendingFlag };

  SymBool getFlag(SymInt flag) {
    return toCondition(emitter, emitter.load(flags, DType::Bool, flag));
  }
  void setFlag(SymInt flag, Value bit) { emitter.store(bit, flags, DType::Bool, flag); }
  void setFlag(SymInt flag, SymBool condition) {
    setFlag(flag, emitCast(emitter, emitter.evaluate(condition.asInt()), DType::I64, DType::Bool));
  }

  FlashState getState(SymInt item) {
    return {getSubmatrix(emitter, states.queries, item * problem.depth),
            getSubmatrix(emitter, states.means, item * meanRows),
            getSubmatrix(emitter, states.softmax, item * 2)};
  }
  Span getPadded(SymInt variable, SymInt count) const {
    return getWhole(variable, roundUp(count, whole.width));
  }

  /// The first pass takes it that each query sees some key, which lets it leave out hidden keys
  /// before it has met one. The items where that proves wrong take a second.
  void emitGroup() {
    setFlag(ModerateQueries, SymBool(true));
    emitter.loop(group.count, [&](SymInt item) { startItem(item); });
    emitter.loop(hiddenKeys ? 2 : 1, {emitter.evaluate(1)}, [&](SymInt pass, const Values &goesOn) {
      return emitter.loop(emitter.name(goesOn[0], 1), goesOn, [&](SymInt, const Values &) {
        bound = HiddenKeys::getBound(emitter, eq(pass, 0));
        emitter.loop(ceilDiv(problem.keys, schedule.blockKeys), [&](SymInt number) {
          emitKeyBlock(
              getBlock(emitter, problem.keyVariable, problem.keys, number, schedule.blockKeys));
        });
        return Values{emitter.evaluate(hiddenKeys ? restartBlindItems(eq(pass, 0)) : 0)};
      });
    });
    emitter.loop(group.count, [&](SymInt item) { finishItem(item); });
  }

  void startItem(SymInt item) {
    QueryBlock block = items.locate(group, item);
    FlashState state = getState(item);
    emitMatrixCopy(emitter, emitter.getBody(QueryBody), block.head, problem.getDepth(),
                   block.queries, state.queries, whole.width);
    step.reset(state);
    if (!hiddenKeys)
      return;
    setFlag(FirstPendingFlag + item, SymBool(true));
    Value isModerate = HiddenKeys::isModerate(emitter, state.queries, problem.depth,
                                              getPadded(0, block.queries.count), whole.width);
    setFlag(ModerateQueries, getFlag(ModerateQueries) && toCondition(emitter, isModerate));
  }

  /// Returns 1 if there are any.
  SymInt restartBlindItems(SymBool isFirstPass) {
    auto restart = [&](SymInt item, const Values &any) -> Values {
      FlashState state = getState(item);
      SymInt blindVectors = 0;
      QueryBlock block = items.locate(group, item);
      for (auto [vector, point] : llvm::enumerate(block.vectors)) {
        Value lanes = emitMap(emitter, MapKind::And, DType::Bool,
                              {HiddenKeys::seesNoKey(emitter, step.loadSoftmax(state, vector).max),
                               emitter.getMask(point.lanes)});
        blindVectors = blindVectors + toCondition(emitter, emitCombineLanes(emitter, Combiner::Max,
                                                                            DType::Bool, lanes))
                                          .asInt();
      }
      setFlag(FirstPendingFlag + item, blindVectors > 0);
      emitter.when(blindVectors > 0, [&] { step.reset(state); });
      return {emitter.evaluate((emitter.name(any[0], 1) + blindVectors > 0).asInt())};
    };
    return emitter.name(
        emitter.loop(isFirstPass.asInt() * group.count, {emitter.evaluate(0)}, restart)[0], 1);
  }

  /// Whether the whole group can pass over the keys without reading them.
  SymBool areIdle(const Span &keys) {
    SymBool isBlank = hiddenKeys ? areBlank(emitter, problem, group.batch, keys) : false;
    if (isBlank.isFalse())
      return isBlank;
    return isBlank && getFlag(ModerateQueries) &&
           hiddenKeys->areAllHidden(
               emitter, group.batch,
               {keys, items.getQueries(group), problem.getMembers(group.batch)}, bound);
  }

  void emitKeyBlock(const Span &keys) {
    emitter.when(!areIdle(keys), [&] {
      copyKeys(emitter, problem, KeyBody, group.batch, keys, step.keyRows);
      copyKeys(emitter, problem, ValueBody, group.batch, keys, step.valueRows);
      setFlag(CheckedCopies, SymBool(false));
      emitter.loop(group.count, [&](SymInt item) {
        emitter.when(hiddenKeys ? getFlag(FirstPendingFlag + item) : true,
                     [&] { addKeys(item, keys); });
      });
    });
  }

  void addKeys(SymInt item, const Span &keys) {
    QueryBlock block = items.locate(group, item);
    step.masks.prepare(block, keys);
    Span needed = findNeededKeys(keys);
    emitter.when(needed.count > 0, [&] {
      items.planPrefetches(group, item, block, keys);
      emitter.when(
          block.isNarrow, [&] { step.addKeys(getState(item), needed, 1); },
          [&] { step.addKeys(getState(item), needed, 2); });
    });
  }

  /// As offsets in the block.
  Span findNeededKeys(const Span &keys) {
    if (!hiddenKeys)
      return {keys.variable, 0, keys.count};
    Span visible = step.masks.findVisible(*hiddenKeys, bound);
    // Leaving out less than a tile would not repay checking the operands.
    SymBool isWorthwhile = keys.count - visible.count >= schedule.keyTile.rows;
    emitter.when(isWorthwhile && !getFlag(CheckedCopies), [&] {
      auto check = [&](const Matrix &copy, const Span &width) {
        return toCondition(emitter,
                           HiddenKeys::isModerate(emitter, copy, keys.count, width, whole.width));
      };
      setFlag(ModerateCopies, getFlag(ModerateQueries) && check(step.keyRows, problem.getDepth()) &&
                                  check(step.valueRows, problem.getColumns()));
      setFlag(CheckedCopies, SymBool(true));
    });
    SymBool skips =
        SymBool::fromBit(emitter.let((isWorthwhile && getFlag(ModerateCopies)).asInt(), 1));
    return {keys.variable, emitter.let(skips.asInt() * visible.first, schedule.blockKeys),
            emitter.let(where(skips, visible.count, keys.count), schedule.blockKeys)};
  }

  void finishItem(SymInt item) {
    QueryBlock block = items.locate(group, item);
    FlashState state = getState(item);
    // The factors take the place of the maximum.
    for (auto [vector, point] : llvm::enumerate(block.vectors))
      emitter.store(step.weights.finish(point, step.loadSoftmax(state, vector)),
                    state.softmax.pointer, DType::F32, vector * whole.width + whole.getLane(),
                    whole);
    SymInt query = SymInt::symbol("query"), column = SymInt::symbol("column");
    auto read = [&](Point &at) {
      SymInt place = at.coordinates[query];
      return emitMap(emitter, MapKind::Mul, DType::F32,
                     {emitter.load(state.means.pointer, DType::F32,
                                   at.coordinates[column] * state.means.rowStride + place, whole),
                      emitter.load(state.softmax.pointer, DType::F32, place, whole)});
    };
    emitMatrixCopy(emitter, read, /*transposes=*/true, Point(),
                   getPadded(query, block.queries.count), getPadded(column, problem.columns),
                   results, whole.width);
    emitter.loop(block.queries.count, [&](SymInt row) {
      emitProductRow(emitter, emitter.getBody(ResultBody),
                     block.head.with(block.queries.variable, block.queries.first + row),
                     problem.getColumns(), getSubmatrix(emitter, results, row), whole.width);
    });
  }

  KernelEmitter &emitter;
  const AttentionProblem &problem;
  const AttentionSchedule &schedule;
  std::optional<HiddenKeys> hiddenKeys;
  Lanes whole;
  QueryBlocks items;
  FlashStep step;
  SymInt meanRows;

  /// In scratch memory: those of a group's items, one after another.
  FlashState states;
  /// One item's means, transposed back.
  Matrix results;
  Value flags;

  /// The group that is being emitted, and the score below which its keys are hidden.
  QueryGroup group;
  Value bound;
};
} // namespace

Workload codegen::emitFlashAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                                     const AttentionSchedule &schedule,
                                     const OnlineSoftmax &softmax) {
  return FlashAttention(emitter, problem, schedule, softmax).emit();
}
