#include "RowwiseAttention.h"

#include "Common/Arithmetic.h"
#include "Cpu/Loop/Sweeps.h"
#include "Cpu/Matmul/DotProducts.h"
#include "Cpu/Matmul/FmaTile.h"
#include "HiddenKeys.h"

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
        keys(problem.keys), depthSpan(getWhole(problem.depthVariable, problem.depth)),
        columnSpan(getWhole(problem.columnVariable, problem.columns)), dtype(problem.dtype),
        lanes(problem.lanes), keyWidth(schedule.keyTile.columns),
        valueWidth(schedule.valueTile.columns), keyPanels(ceilDiv(keys, keyWidth)),
        valuePanels(ceilDiv(problem.columns, valueWidth)),
        hasPanels(schedule.method == AttentionMethod::RowTiles),
        keepsPanels(schedule.keepsCopies.isTrue()) {
    if (keepsPanels && dtype == DType::F32 && keys.getRange().max > keyWidth &&
        llvm::none_of(llvm::make_pointer_range(emitter.getBody(SoftmaxBody)),
                      KernelEmitter::isEffect))
      hiddenKeys = HiddenKeys::find(emitter.kernel, keyVariable);
    reserveScratch();
  }

  Workload emit() {
    Sweeps sweeps = planSweeps();
    Shape variables = problem.batchVariables, counts = problem.batchExtents;
    if (problem.sharingHeads > 1)
      counts.back() = floorDiv(counts.back(), problem.sharingHeads);
    SymInt batches = product(counts);
    variables.push_back(problem.queryVariable);
    counts.push_back(ceilDiv(schedule.rows, schedule.blockRows));
    emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
      batch = emitter.locate(emitter.begin + offset, variables, counts);
      SymInt number = batch.coordinates[problem.queryVariable];
      block = getBlock(emitter, 0, schedule.rows, number, schedule.blockRows);
      if (problem.sharingHeads > 1)
        batch.coordinates[getHead()] = batch.coordinates[getHead()] * problem.sharingHeads;
      if (keepsPanels)
        emitter.when(eq(offset, 0) || eq(number, 0), [&] { packAll(); });
      forEachRow([&](const Point &point, SymInt row) {
        emitMatrixCopy(emitter, emitter.getBody(QueryBody), point, getWhole(0, 1), depthSpan,
                       getSubmatrix(emitter, queries, row), lanes);
      });
      neededKeys = hiddenKeys ? findNeededKeys() : getWhole(keyVariable, keys);

      emitScores();
      forEachRow([&](const Point &point, SymInt row) {
        currentScores = getSubmatrix(emitter, scores, row).pointer;
        sweeps.emit(point, Sweeps::Axis{keyVariable, 0, getVectorCount(neededKeys, sweepWidth)});
      });
      emitSums();
      forEachRow([&](const Point &point, SymInt row) {
        emitProductRow(emitter, emitter.getBody(ResultBody), point, columnSpan,
                       getSubmatrix(emitter, sums, row), lanes);
      });
    });

    SymInt width = problem.depth + problem.columns;
    SymInt rowCycles =
        floorDiv(width, 2) + KernelEmitter::estimateCycles(emitter.getBody(SoftmaxBody));
    SymInt vectors = ceilDiv(keys, lanes), readingCycles = vectors * width * 4;
    return {product(counts), batches * (vectors * schedule.rows * rowCycles + readingCycles),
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

  SymInt getHead() const { return problem.batchVariables.back(); }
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

  Point getRowPoint(SymInt row) {
    SymInt number = block.first + row;
    SymInt position = emitter.let(floorDiv(number, problem.sharingHeads), problem.queries - 1);
    Point point = batch.with(problem.queryVariable, position);
    if (problem.sharingHeads > 1)
      point.coordinates[getHead()] =
          point.coordinates[getHead()] +
          emitter.let(number - position * problem.sharingHeads, problem.sharingHeads - 1);
    return point;
  }

  void forEachRow(llvm::function_ref<void(const Point &, SymInt)> visit) {
    emitter.loop(block.count, [&](SymInt row) { visit(getRowPoint(row), row); });
  }

  Matrix getKeyPanel(SymInt number) {
    return getSubmatrix(emitter, packedKeys, keepsPanels ? number * problem.depth : 0);
  }
  Matrix getValuePanel(SymInt keyBlock, SymInt number) {
    return getSubmatrix(emitter, packedValues,
                        keepsPanels ? (keyBlock * valuePanels + number) * schedule.blockKeys : 0);
  }

  void pack(AttentionBody body, const Span &rowSpan, const Span &columnSpan, const Matrix &panel) {
    emitMatrixCopy(emitter, emitter.getBody(body), batch, rowSpan, columnSpan, panel, lanes);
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
        HiddenKeys::isModerate(emitter, queries, block.count, depthSpan, lanes));
    mlir::Value least = emitter.select(isBounded, emitter.evaluate(0), emitter.evaluate(keyPanels));
    mlir::Value panels =
        emitter.loop(block.count, {least}, [&](SymInt row, const Values &most) -> Values {
          return {emitCombine(
              emitter, Combiner::Max, DType::I64, most[0],
              hiddenKeys->countNeeded(emitter, getRowPoint(row), all, keyWidth, lanes))};
        })[0];
    return {keyVariable, 0, emitter.let(min(emitter.name(panels) * keyWidth, keys), keys),
            std::gcd(all.multiple, keyWidth)};
  }

  void multiplyByPanel(TileShape shape, const Span &steps, const Matrix &left, const Matrix &panel,
                       const Matrix &result, SymBool accumulates) {
    FmaTile kernel(emitter, shape, MultiplyInstruction::getPlain(emitter.target, dtype, dtype),
                   schedule.rows);
    emitter.loop(ceilDiv(block.count, shape.rows), [&](SymInt tile) {
      SymInt row = tile * shape.rows;
      kernel.multiply({.rows = emitter.let(min(block.count - row, shape.rows), shape.rows),
                       .depth = steps,
                       .left = {getSubmatrix(emitter, left, row)},
                       .panel = panel,
                       .sums = getSubmatrix(emitter, result, row),
                       .accumulates = accumulates});
    });
  }

  /// Reads `body` in vectors along whichever axis it is contiguous.
  void multiplyInPlace(TileShape shape, const Span &steps, const Matrix &left, AttentionBody body,
                       const Span &columns, const Matrix &result, SymBool accumulates) {
    mlir::Block &right = emitter.getBody(body);
    bool usesDotProducts =
        suitsDotProducts(emitter, right, steps.variable, columns.variable, lanes);
    emitter.loop(floorDiv(block.count, shape.rows), [&](SymInt tile) {
      Matrix rows = getSubmatrix(emitter, left, tile * shape.rows);
      Matrix own = getSubmatrix(emitter, result, tile * shape.rows);
      if (usesDotProducts)
        emitDotProducts(emitter, rows, shape.rows, right, batch, steps, columns, own, accumulates,
                        lanes);
      else
        addScaledRows(shape, steps, rows, right, columns, own, accumulates);
    });
  }

  /// One tile of rows meets the rows of `right`, each of which is multiplied by broadcasts.
  void addScaledRows(TileShape shape, const Span &steps, const Matrix &left, mlir::Block &right,
                     const Span &columns, const Matrix &result, SymBool accumulates) {
    Lanes wide{emitter.chooseWidth(right, columns.variable, shape.columns, lanes)};
    forEachVector(emitter, columns, wide.width, [&](SymInt column, Lanes some) {
      auto getPosition = [&](int64_t row) {
        return row * result.rowStride + column + wide.getLane();
      };
      auto addStep = [&](SymInt step, Values totals) {
        Point at = batch.with(steps.variable, steps.first + step)
                       .along(columns.variable, columns.first + column, some);
        mlir::Value other = emitter.splat(emitter.run(right, at), wide.width);
        for (auto [row, total] : llvm::enumerate(totals)) {
          mlir::Value factor = emitter.load(left.pointer, dtype, row * left.rowStride + step);
          total = emitMultiplyAdd(emitter, dtype, emitter.splat(factor, wide.width), other, total);
        }
        return totals;
      };
      mlir::Value zeros = emitter.splat(emitIdentity(emitter, Combiner::Sum, dtype), wide.width);
      Values totals = emitter.loop(steps.count, Values(shape.rows, zeros), addStep);
      totals = emitter.loop(accumulates.asInt(), totals, [&](SymInt, Values own) {
        for (auto [row, total] : llvm::enumerate(own))
          total = emitCombine(emitter, Combiner::Sum, dtype, total,
                              emitter.load(result.pointer, dtype, getPosition(row), wide));
        return own;
      });
      for (auto [row, total] : llvm::enumerate(totals))
        emitter.store(total, result.pointer, dtype, getPosition(row), wide);
    });
  }

  void emitScores() {
    if (!hasPanels)
      return emitter.loop(ceilDiv(keys, schedule.blockKeys), [&](SymInt number) {
        Span span = getKeyBlock(number);
        multiplyInPlace(schedule.keyTile, depthSpan, queries, KeyBody, span,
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
        return multiplyInPlace(schedule.valueTile, span, weights, ValueBody, columnSpan, sums,
                               keyBlock > 0);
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
  Point batch;
  Span block;
  Span neededKeys;
  int64_t sweepWidth = 0;
  mlir::Value currentScores;
};
} // namespace

Workload codegen::emitRowwiseAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                                       const AttentionSchedule &schedule) {
  return RowwiseAttention(emitter, problem, schedule).emit();
}
