#include "Attention.h"
#include "Common/Elementary/Term.h"
#include "Cuda/Loop/Coalescing.h"
#include "KeySurvey.h"
#include "PartialSoftmax.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using mlir::Value;

namespace {
/// The workspace in which each part leaves its share of every row.
class Parts {
public:
  Parts(CudaEmitter &emitter, const AttentionProblem &problem, const AttentionSchedule &schedule)
      : emitter(emitter), problem(problem), schedule(schedule), count(schedule.countParts(problem)),
        notesColumn(schedule.countColumnBlocks(problem) * schedule.tileColumns),
        rowLength(notesColumn + notesLength),
        offset(emitter.reserveWorkspace(problem.keySets * problem.rows * count * rowLength *
                                        getByteSize(DType::F32))) {}

  void store(const AttentionBlock &block, SymInt row, SymInt column, int64_t width,
             const PartialSoftmax &share) {
    emitter.when(row < problem.rows, [&] {
      Value start = locate(block.keySet * problem.rows + row, block.part);
      Lanes lanes{width};
      emitter.store(share.sums, start, DType::F32, column + lanes.getLane(), lanes);
      emitter.when(eq(column, 0), [&] {
        emitter.store(share.max, start, DType::F32, notesColumn);
        emitter.store(share.total, start, DType::F32, notesColumn + 1);
      });
    });
  }

  /// A thread for each result. Its loads do not wait for one another.
  void addMergeStep() {
    Shape extents = {problem.keySets, problem.rows, max(problem.columns, 1)};
    Shape axes = core::getVariables("result", extents);
    forEachItem(emitter, product(extents), "merge-parts", [&](SymInt item) {
      Point place = emitter.locate(item, axes, extents);
      SymInt keySet = emitter.place(axes[0], place), row = emitter.place(axes[1], place);
      SymInt column = emitter.place(axes[2], place);
      llvm::SmallVector<PartialSoftmax> shares;
      for (int64_t part = 0; part < schedule.parts; ++part)
        shares.push_back(load(keySet * problem.rows + row, part, column));
      SoftmaxArithmetic arithmetic(emitter, problem);
      arithmetic.finish(problem.locateKeys(emitter, keySet), row, column, 1,
                        arithmetic.merge(shares));
    });
  }

private:
  /// The maximum and the total, padded to a sector of memory.
  static constexpr int64_t notesLength = 8;

  Value locate(SymInt row, SymInt part) {
    return emitter.getAddress(emitter.getWorkspace(offset), DType::F32,
                              (row * count + part) * rowLength);
  }

  PartialSoftmax load(SymInt row, int64_t part, SymInt column) {
    SymBool exists = part < count;
    Value start = locate(row, part);
    auto read = [&](SymInt position) {
      return emitter.load(start, DType::F32, position, {1, exists.asInt()});
    };
    Value lowest = emitter.constant(emitter.getF32Type(), -INFINITY);
    return {emitter.select(emitter.test(exists), read(notesColumn), lowest), read(notesColumn + 1),
            read(column)};
  }

  CudaEmitter &emitter;
  const AttentionProblem &problem;
  const AttentionSchedule &schedule;
  SymInt count, notesColumn, rowLength, offset;
};

/// One block's pass over its keys. It carries the sums, then the maximum of each row, and then the
/// total of this thread's weights for each.
class FlashPass {
public:
  FlashPass(CudaEmitter &emitter, const AttentionProblem &problem,
            const AttentionSchedule &schedule)
      : emitter(emitter), problem(problem), schedule(schedule), block(emitter, problem, schedule),
        arithmetic(emitter, problem), rowCount(block.products.rowCount),
        sumCount(rowCount * block.products.columnCount) {}

  void run(std::optional<KeySurvey> &survey, std::optional<Parts> &parts) {
    Values initial = block.makeZeros(block.products.columnCount);
    initial.append(rowCount, getLowest());
    initial.append(block.makeZeros(1));
    Values carried = block.sweep(
        survey ? survey->findNeededTiles(block) : block.getTiles(), /*needsValues=*/true, initial,
        [&](AttentionBlock::Scores &scores, Values before) { return addTile(scores, before); });
    storeShares(carried);
    block.forEachVector([&](SymInt rowInBlock, SymInt columnInTile, int64_t width) {
      PartialSoftmax share = mergeWarps(rowInBlock, columnInTile, width);
      SymInt row = block.getFirstRow() + rowInBlock, column = block.getFirstColumn() + columnInTile;
      if (parts)
        parts->store(block, row, column, width, share);
      else
        arithmetic.finish(block.heads, row, column, width, share);
    });
  }

private:
  Value getLowest() { return emitter.constant(emitter.getF32Type(), -INFINITY); }
  Term term(Value value) { return {&emitter, value}; }

  Values addTile(AttentionBlock::Scores &scores, Values &carried) {
    Values weights;
    int64_t columnCount = block.products.columnCount;
    for (int64_t row = 0; row < rowCount; ++row) {
      Value &max = carried[sumCount + row], &total = carried[sumCount + rowCount + row];
      Values elements = block.unpack(emitter.compute(problem.softmax->score, scores.points[row]),
                                     scores, getLowest());
      Value before = max;
      for (Value element : elements)
        max = emitter.combine(Combiner::Max, DType::F32, max, element);
      max = emitter.combineInWarp(Combiner::Max, DType::F32, max, quadSize);

      Value shift = arithmetic.getShift(max);
      Term rescale = term(arithmetic.exponentiate(before, shift));
      for (Value &sum : llvm::MutableArrayRef(carried).slice(row * columnCount, columnCount))
        sum = (term(sum) * rescale).value;
      total = (term(total) * rescale).value;
      for (Value element : elements) {
        weights.push_back(arithmetic.weigh(element, shift));
        total = (term(total) + term(weights.back())).value;
      }
    }
    llvm::copy(block.products.addWeightedValues(weights, getSums(carried)), carried.begin());
    return carried;
  }

  Values getSums(const Values &carried) const {
    return {carried.begin(), carried.begin() + sumCount};
  }

  void storeShares(const Values &carried) {
    block.products.storeSums(getSums(carried));
    for (int64_t row = 0; row < rowCount; ++row) {
      Value total = emitter.combineInWarp(Combiner::Sum, DType::F32,
                                          carried[sumCount + rowCount + row], quadSize);
      SymInt note = floorMod(emitter.laneInWarp, quadSize);
      emitter.when(note < 2, [&] {
        Value own = emitter.select(emitter.test(eq(note, 0)), carried[sumCount + row], total);
        block.products.tiles.notes.store(emitter, own, block.products.getOwnRow(row), note);
      });
    }
  }

  PartialSoftmax mergeWarps(SymInt row, SymInt column, int64_t width) {
    const WarpProducts::Tiles &tiles = block.products.tiles;
    llvm::SmallVector<PartialSoftmax> shares;
    for (int64_t warp = 0; warp < schedule.keyWarps; ++warp) {
      SymInt own = warp * schedule.getBlockRows() + row;
      shares.push_back({tiles.notes.load(emitter, own, 0), tiles.notes.load(emitter, own, 1),
                        tiles.sums.load(emitter, own, column, width)});
    }
    return arithmetic.merge(shares);
  }

  CudaEmitter &emitter;
  const AttentionProblem &problem;
  const AttentionSchedule &schedule;
  AttentionBlock block;
  SoftmaxArithmetic arithmetic;
  int64_t rowCount, sumCount;
};
} // namespace

void ptx::addFlashSteps(CudaEmitter &emitter, const AttentionProblem &problem,
                        const AttentionSchedule &schedule) {
  std::optional<KeySurvey> survey = KeySurvey::addStepsIfUseful(emitter, problem, schedule);
  std::optional<Parts> parts;
  if (schedule.parts > 1)
    parts.emplace(emitter, problem, schedule);
  emitter.addStep(schedule.getGrid(problem),
                  [&] { FlashPass(emitter, problem, schedule).run(survey, parts); });
  if (parts)
    parts->addMergeStep();
}
