/// The template for attention: two matmuls with a loop over each row between them.
///
/// A work item is a block of query rows. Its scores exist only in scratch memory, where the loop
/// turns them into probabilities, so memory grows with the number of keys and not with its square.
/// Heads that share their keys and values count as further rows, and the keys and values are laid
/// out in panels once for all the rows that a thread computes with them.
#include "AttentionSchedule.h"
#include "Common/Arithmetic.h"
#include "Cpu/Loop/Sweeps.h"
#include "Cpu/Matmul/DotProducts.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/Schedules.h"
#include "HiddenKeys.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

/// The values of this many keys stay in the first-level cache while the rows go past.
static constexpr int64_t keysPerBlock = 128;

namespace {
class AttentionKernel {
public:
  AttentionKernel(KernelEmitter &emitter, const AttentionSchedule &schedule)
      : emitter(emitter), schedule(schedule), variables(emitter.kernel.getParallelVariables()),
        extents(emitter.kernel.getParallel()), keyVariable(emitter.kernel.getInnerVariables()[0]),
        depthVariable(emitter.kernel.getInnerVariables()[1]), keys(emitter.kernel.getInner()[0]),
        depth(emitter.kernel.getInner()[1]), columns(extents.back()),
        dtype(emitter.getYieldedType(QueryBody)), lanes(countLanes(emitter.target, dtype)),
        keyWidth(schedule.keyTile.columns), valueWidth(schedule.valueTile.columns),
        keyPanels(ceilDiv(keys, keyWidth)), valuePanels(ceilDiv(columns, valueWidth)),
        keyKernel(emitter, schedule.keyTile,
                  MultiplyInstruction::getPlain(emitter.target, dtype, dtype), schedule.rows),
        valueKernel(emitter, schedule.valueTile,
                    MultiplyInstruction::getPlain(emitter.target, dtype, dtype), schedule.rows) {
    if (schedule.keepsPanels && dtype == DType::F32 && keys.getRange().max > keyWidth)
      hiddenKeys = HiddenKeys::find(emitter.kernel, keyVariable);
    reserveScratch();
  }

  Workload emit() {
    Sweeps sweeps = planSweeps();
    Shape counts(extents.begin(), extents.end() - 1);
    counts.back() = ceilDiv(schedule.rows, schedule.blockRows);
    if (schedule.sharingHeads > 1)
      counts.end()[-2] = floorDiv(counts.end()[-2], schedule.sharingHeads);
    emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
      batch = emitter.locate(emitter.begin + offset, llvm::ArrayRef(variables).drop_back(), counts);
      SymInt number = batch.coordinates[variables.end()[-2]];
      block = getBlock(emitter, 0, schedule.rows, number, schedule.blockRows);
      if (schedule.sharingHeads > 1)
        batch.coordinates[getHead()] = batch.coordinates[getHead()] * schedule.sharingHeads;
      if (schedule.keepsPanels)
        emitter.when(eq(offset, 0) || eq(number, 0), [&] { packAll(); });
      forEachRow([&](const Point &point, SymInt row) {
        emitMatrixCopy(emitter, emitter.getBody(QueryBody), point, getWhole(0, 1),
                       getWhole(depthVariable, depth), getSubmatrix(emitter, queries, row), lanes);
      });
      neededKeys = hiddenKeys ? findNeededKeys() : getWhole(keyVariable, keys);

      emitScores();
      forEachRow([&](const Point &point, SymInt row) {
        currentScores = getSubmatrix(emitter, scores, row).pointer;
        sweeps.emit(point, Sweeps::Axis{keyVariable, 0, getVectorCount(neededKeys, sweepWidth)});
      });
      emitSums();
      forEachRow([&](const Point &point, SymInt row) {
        emitProductRow(emitter, emitter.getBody(ResultBody), point,
                       getWhole(variables.back(), columns), getSubmatrix(emitter, sums, row),
                       lanes);
      });
    });

    SymInt batches = product(Shape(counts.begin(), counts.end() - 1));
    SymInt rowCycles =
        floorDiv(depth + columns, 2) + KernelEmitter::estimateCycles(emitter.getBody(SoftmaxBody));
    SymInt vectors = ceilDiv(keys, lanes), packingCycles = vectors * (depth + columns) * 4;
    return {product(counts), batches * (vectors * schedule.rows * rowCycles + packingCycles),
            schedule.keepsPanels ? packingCycles : 0};
  }

private:
  void reserveScratch() {
    auto reserve = [&](SymInt rows, SymInt stride) -> Matrix {
      return {emitter.reserveScratch(rows * stride * getByteSize(dtype)), dtype, stride};
    };
    SymInt keyBlocks = max(ceilDiv(keys, keysPerBlock), 1);
    queries = reserve(schedule.blockRows, ceilDiv(depth, lanes) * lanes + lanes);
    packedKeys = reserve((schedule.keepsPanels ? keyPanels : 1) * depth, keyWidth);
    scores = reserve(schedule.blockRows, keyPanels * keyWidth + lanes);
    packedValues =
        reserve((schedule.keepsPanels ? valuePanels * keyBlocks : 1) * keysPerBlock, valueWidth);
    sums = reserve(schedule.blockRows, valuePanels * valueWidth);
    if (hiddenKeys)
      arePanelsBounded = emitter.reserveScratch(1);
  }

  SymInt getHead() const { return variables.end()[-3]; }
  Span getWhole(SymInt variable, SymInt extent) {
    return {variable, 0, extent, getKnownDivisor(extent)};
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
    SymInt position = emitter.let(floorDiv(number, schedule.sharingHeads), extents.end()[-2] - 1);
    Point point = batch.with(variables.end()[-2], position);
    if (schedule.sharingHeads > 1)
      point.coordinates[getHead()] =
          point.coordinates[getHead()] +
          emitter.let(number - position * schedule.sharingHeads, schedule.sharingHeads - 1);
    return point;
  }

  void forEachRow(llvm::function_ref<void(const Point &, SymInt)> visit) {
    emitter.loop(block.count, [&](SymInt row) { visit(getRowPoint(row), row); });
  }

  Matrix getKeyPanel(SymInt number) {
    return getSubmatrix(emitter, packedKeys, schedule.keepsPanels ? number * depth : 0);
  }
  Matrix getValuePanel(SymInt keyBlock, SymInt number) {
    return getSubmatrix(emitter, packedValues,
                        schedule.keepsPanels ? (keyBlock * valuePanels + number) * keysPerBlock
                                             : 0);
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
    pack(KeyBody, getWhole(depthVariable, depth),
         getBlock(emitter, keyVariable, keys, number, keyWidth), getKeyPanel(number));
  }
  void packValues(SymInt keyBlock, SymInt number) {
    pack(ValueBody, getBlock(emitter, keyVariable, keys, keyBlock, keysPerBlock),
         getBlock(emitter, variables.back(), columns, number, valueWidth),
         getValuePanel(keyBlock, number));
  }

  void packAll() {
    auto setBounded = [&](bool value) {
      if (hiddenKeys)
        emitter.store(emitter.integer(emitter.getI1Type(), value), arePanelsBounded, DType::Bool,
                      0);
    };
    // Dot products read the keys in place. Nothing then checks them, so none may be left out.
    emitter.when(
        schedule.usesDotProducts, [&] { setBounded(false); },
        [&] {
          setBounded(true);
          emitter.loop(keyPanels, [&](SymInt number) { packKeys(number); });
        });
    emitter.loop(ceilDiv(keys, keysPerBlock), [&](SymInt keyBlock) {
      emitter.loop(valuePanels, [&](SymInt number) { packValues(keyBlock, number); });
    });
  }

  /// The keys up to the last that a row of the block can see. It takes all of them unless the
  /// operands are bounded, as a NaN or an overflow would show through the mask.
  Span findNeededKeys() {
    Span all = getWhole(keyVariable, keys);
    mlir::Value isBounded = emitCombine(
        emitter, Combiner::Min, DType::Bool, emitter.load(arePanelsBounded, DType::Bool, 0),
        HiddenKeys::isModerate(emitter, queries, block.count, getWhole(depthVariable, depth),
                               lanes));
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

  void multiplyBlock(TileKernel &kernel, const Span &steps, const Matrix &left, const Matrix &panel,
                     const Matrix &result, SymBool accumulates) {
    int64_t height = kernel.shape.rows;
    emitter.loop(ceilDiv(block.count, height), [&](SymInt tile) {
      SymInt row = tile * height;
      kernel.multiply({.rows = emitter.let(min(block.count - row, height), height),
                       .depth = steps,
                       .left = {getSubmatrix(emitter, left, row)},
                       .panel = panel,
                       .sums = getSubmatrix(emitter, result, row),
                       .accumulates = accumulates});
    });
  }

  void emitScores() {
    Span depthSpan = getWhole(depthVariable, depth);
    auto asDotProducts = [&] {
      emitDotProducts(emitter, queries, min(schedule.rows, maxDotProductRows),
                      emitter.getBody(KeyBody), batch, depthSpan, neededKeys, scores,
                      /*accumulates=*/false, lanes);
    };
    auto inTiles = [&] {
      emitter.loop(ceilDiv(neededKeys.count, keyWidth), [&](SymInt number) {
        if (!schedule.keepsPanels)
          packKeys(number);
        multiplyBlock(keyKernel, depthSpan, queries, getKeyPanel(number),
                      getSubmatrix(emitter, scores, 0, number * keyWidth), /*accumulates=*/false);
      });
    };
    emitter.when(schedule.usesDotProducts, asDotProducts, inTiles);
  }

  void emitSums() {
    emitter.loop(max(ceilDiv(neededKeys.count, keysPerBlock), 1), [&](SymInt keyBlock) {
      Span keySpan = getBlock(emitter, keyVariable, neededKeys.count, keyBlock, keysPerBlock);
      keySpan.multiple = std::gcd(neededKeys.multiple, keysPerBlock);
      emitter.loop(valuePanels, [&](SymInt number) {
        if (!schedule.keepsPanels)
          packValues(keyBlock, number);
        multiplyBlock(valueKernel, keySpan, getSubmatrix(emitter, scores, 0, keySpan.first),
                      getValuePanel(keyBlock, number),
                      getSubmatrix(emitter, sums, 0, number * valueWidth), keyBlock > 0);
      });
    });
  }

  KernelEmitter &emitter;
  const AttentionSchedule &schedule;
  Shape variables, extents;
  SymInt keyVariable, depthVariable, keys, depth, columns;
  DType dtype;
  int64_t lanes, keyWidth, valueWidth;
  SymInt keyPanels, valuePanels;
  FmaTile keyKernel, valueKernel;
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

Workload codegen::emitAttentionKernel(KernelEmitter &emitter) {
  AttentionSchedule schedule = chooseAttentionSchedule(emitter);
  auto emit = [&] { return AttentionKernel(emitter, schedule).emit(); };
  return emitScheduleCases(emitter, ScheduleCase{true, toString(schedule), emit});
}
