#include "RowwiseAttention.h"

#include "Common/Arithmetic.h"
#include "Cpu/Loop/Sweeps.h"
#include "Cpu/Matmul/FmaTile.h"
#include "HiddenKeys.h"
#include "RowBlock.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

namespace {
class RowwiseAttention {
public:
  RowwiseAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                   const AttentionSchedule &schedule)
      : emitter(emitter), problem(problem), schedule(schedule), keyVariable(problem.keyVariable),
        keys(problem.keys), depthSpan(problem.getDepth()), columnSpan(problem.getColumns()),
        dtype(problem.dtype), lanes(problem.lanes), keyWidth(schedule.keyTile.columns),
        valueWidth(schedule.valueTile.columns), keyPanels(ceilDiv(keys, keyWidth)),
        valuePanels(ceilDiv(problem.columns, valueWidth)),
        hasPanels(schedule.method == AttentionMethod::RowTiles), keepsPanels(schedule.keepsCopies) {
    if (keepsPanels && dtype == DType::F32 && keys.getRange().max > keyWidth &&
        llvm::none_of(llvm::make_pointer_range(emitter.getBody(SoftmaxBody)),
                      KernelEmitter::isEffect))
      hiddenKeys = HiddenKeys::find(emitter.kernel, keyVariable);
    reserveScratch();
  }

  Workload emit() {
    Sweeps sweeps = planSweeps();
    emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
      block.emplace(emitter, problem, schedule, emitter.begin + offset);
      if (keepsPanels)
        emitter.when(eq(offset, 0) || eq(block->number, 0), [&] { packAll(); });
      block->copyQueries(queries);
      neededKeys = hiddenKeys ? findNeededKeys() : getWhole(keyVariable, keys);

      emitScores();
      block->forEachRow([&](const Point &point, SymInt row) {
        currentScores = getSubmatrix(emitter, scores, row).pointer;
        sweeps.emit(point, Sweeps::Axis{keyVariable, 0, getVectorCount(neededKeys, sweepWidth)});
      });
      emitSums();
      block->forEachRow([&](const Point &point, SymInt row) {
        emitProductRow(emitter, emitter.getBody(ResultBody), point, columnSpan,
                       getSubmatrix(emitter, sums, row), lanes);
      });
    });

    SymInt width = problem.depth + problem.columns;
    SymInt rowCycles =
        floorDiv(width, 2) + KernelEmitter::estimateCycles(emitter.getBody(SoftmaxBody));
    SymInt vectors = ceilDiv(keys, lanes), readingCycles = vectors * width * 4;
    return {RowBlock::countAll(problem, schedule),
            product(problem.getKeyBatchExtents()) *
                (vectors * schedule.rows * rowCycles + readingCycles),
            keepsPanels ? readingCycles : 0};
  }

private:
  void reserveScratch() {
    auto reserve = [&](SymInt rows, SymInt stride) -> Matrix {
      return {emitter.reserveScratch(rows * stride * getByteSize(dtype)), dtype, stride};
    };
    queries = reserve(schedule.blockRows, ceilDiv(problem.depth, lanes) * lanes + lanes);
    scores = reserve(schedule.blockRows, keyPanels * keyWidth + lanes);
    sums = reserve(schedule.blockRows, valuePanels * valueWidth);
    if (!hasPanels)
      return;
    packedKeys = reserve((keepsPanels ? keyPanels : 1) * problem.depth, keyWidth);
    SymInt keyBlocks = countKeyBlocks(keys);
    packedValues =
        reserve((keepsPanels ? valuePanels * keyBlocks : 1) * schedule.blockKeys, valueWidth);
    if (hiddenKeys)
      arePanelsBounded = emitter.reserveScratch(1);
  }

  /// Without any keys, one block gives the sums their zeros.
  SymInt countKeyBlocks(SymInt count) const { return max(ceilDiv(count, schedule.blockKeys), 1); }

  Span getKeyBlock(SymInt number) {
    Span span = getBlock(emitter, keyVariable, neededKeys.count, number, schedule.blockKeys);
    span.multiple = std::gcd(neededKeys.multiple, schedule.blockKeys);
    return span;
  }

  Sweeps planSweeps() {
    mlir::Block &body = emitter.getBody(SoftmaxBody);
    sweepWidth =
        emitter.chooseWidth(body, keyVariable, lanes * emitter.countInterleaved(body, keys), lanes);
    auto getScore = [this](Point &at) {
      return emitter.load(currentScores, dtype, at.coordinates[keyVariable], at.lanes);
    };
    auto takeProbability = [this](mlir::Value value, Point &at) {
      emitter.store(value, currentScores, dtype, at.coordinates[keyVariable], at.lanes);
    };
    return {emitter, body, keyVariable, keys, sweepWidth, 1, {getScore, takeProbability}};
  }

  Matrix getKeyPanel(SymInt number) {
    return getSubmatrix(emitter, packedKeys, keepsPanels ? number * problem.depth : 0);
  }
  Matrix getValuePanel(SymInt keyBlock, SymInt number) {
    return getSubmatrix(emitter, packedValues,
                        keepsPanels ? (keyBlock * valuePanels + number) * schedule.blockKeys : 0);
  }

  void pack(AttentionBody body, const Span &rowSpan, const Span &columnSpan, const Matrix &panel) {
    emitMatrixCopy(emitter, emitter.getBody(body), block->batch, rowSpan, columnSpan, panel, lanes);
    if (hiddenKeys)
      emitter.store(
          emitCombine(emitter, Combiner::Min, DType::Bool,
                      emitter.load(arePanelsBounded, DType::Bool, 0),
                      HiddenKeys::isModerate(emitter, panel, rowSpan.count, columnSpan, lanes)),
          arePanelsBounded, DType::Bool, 0);
  }
  void packKeys(SymInt number) {
    pack(KeyBody, depthSpan, getBlock(emitter, keyVariable, keys, number, keyWidth),
         getKeyPanel(number));
  }
  void packValues(SymInt keyBlock, SymInt number) {
    pack(ValueBody, getBlock(emitter, keyVariable, keys, keyBlock, schedule.blockKeys),
         getBlock(emitter, problem.columnVariable, problem.columns, number, valueWidth),
         getValuePanel(keyBlock, number));
  }

  void packAll() {
    if (hiddenKeys)
      emitter.store(emitter.integer(emitter.getI1Type(), 1), arePanelsBounded, DType::Bool, 0);
    emitter.loop(keyPanels, [&](SymInt number) { packKeys(number); });
    emitter.loop(ceilDiv(keys, schedule.blockKeys), [&](SymInt keyBlock) {
      emitter.loop(valuePanels, [&](SymInt number) { packValues(keyBlock, number); });
    });
  }

  /// The keys up to the last that a row of the block can see. It takes all of them unless the
  /// operands are bounded, as a NaN or an overflow would show through the mask.
  Span findNeededKeys() {
    Span all = getWhole(keyVariable, keys);
    mlir::Value isBounded = emitCombine(
        emitter, Combiner::Min, DType::Bool, emitter.load(arePanelsBounded, DType::Bool, 0),
        HiddenKeys::isModerate(emitter, queries, block->rows.count, depthSpan, lanes));
    mlir::Value least = emitter.select(isBounded, emitter.evaluate(0), emitter.evaluate(keyPanels));
    mlir::Value panels =
        emitter.loop(block->rows.count, {least}, [&](SymInt row, const Values &most) -> Values {
          return {emitCombine(
              emitter, Combiner::Max, DType::I64, most[0],
              hiddenKeys->countNeeded(emitter, block->locateRow(row), all, keyWidth, lanes))};
        })[0];
    return {keyVariable, 0, emitter.let(min(emitter.name(panels) * keyWidth, keys), keys),
            std::gcd(all.multiple, keyWidth)};
  }

  void multiplyByPanel(TileShape shape, const Span &steps, const Matrix &left, const Matrix &panel,
                       const Matrix &result, SymBool accumulates) {
    FmaTile kernel(emitter, shape, MultiplyInstruction::getPlain(emitter.target, dtype, dtype),
                   schedule.rows);
    emitter.loop(ceilDiv(block->rows.count, shape.rows), [&](SymInt tile) {
      SymInt row = tile * shape.rows;
      kernel.multiply({.rows = emitter.let(min(block->rows.count - row, shape.rows), shape.rows),
                       .depth = steps,
                       .left = {getSubmatrix(emitter, left, row)},
                       .panel = panel,
                       .sums = getSubmatrix(emitter, result, row),
                       .accumulates = accumulates});
    });
  }

  void emitScores() {
    if (!hasPanels)
      return emitter.loop(ceilDiv(keys, schedule.blockKeys), [&](SymInt number) {
        Span span = getKeyBlock(number);
        block->multiplyInPlace(schedule.keyTile, depthSpan, queries, KeyBody, block->batch, span,
                               getSubmatrix(emitter, scores, 0, span.first), /*accumulates=*/false);
      });
    emitter.loop(ceilDiv(neededKeys.count, keyWidth), [&](SymInt number) {
      if (!keepsPanels)
        packKeys(number);
      multiplyByPanel(schedule.keyTile, depthSpan, queries, getKeyPanel(number),
                      getSubmatrix(emitter, scores, 0, number * keyWidth), /*accumulates=*/false);
    });
  }

  void emitSums() {
    emitter.loop(countKeyBlocks(neededKeys.count), [&](SymInt keyBlock) {
      Span span = getKeyBlock(keyBlock);
      Matrix weights = getSubmatrix(emitter, scores, 0, span.first);
      if (!hasPanels)
        return block->multiplyInPlace(schedule.valueTile, span, weights, ValueBody, block->batch,
                                      columnSpan, sums, keyBlock > 0);
      emitter.loop(valuePanels, [&](SymInt number) {
        if (!keepsPanels)
          packValues(keyBlock, number);
        multiplyByPanel(schedule.valueTile, span, weights, getValuePanel(keyBlock, number),
                        getSubmatrix(emitter, sums, 0, number * valueWidth), keyBlock > 0);
      });
    });
  }

  KernelEmitter &emitter;
  const AttentionProblem &problem;
  const AttentionSchedule &schedule;
  SymInt keyVariable, keys;
  Span depthSpan, columnSpan;
  DType dtype;
  int64_t lanes, keyWidth, valueWidth;
  SymInt keyPanels, valuePanels;
  bool hasPanels, keepsPanels;
  Matrix queries, packedKeys, scores, packedValues, sums;
  std::optional<HiddenKeys> hiddenKeys;
  /// A bool in scratch memory: whether all kept keys and values are finite and of moderate size.
  mlir::Value arePanelsBounded;

  /// The state of the item that is being emitted.
  std::optional<RowBlock> block;
  Span neededKeys;
  int64_t sweepWidth = 0;
  mlir::Value currentScores;
};
} // namespace

Workload codegen::emitRowwiseAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                                       const AttentionSchedule &schedule) {
  return RowwiseAttention(emitter, problem, schedule).emit();
}
