/// The template for attention: two matmuls with a loop over each row between them.
///
/// A work item is a block of query rows. Its scores exist only in scratch memory, where the loop
/// turns them into probabilities, so memory grows with the number of keys and not with its square.
/// Heads that share their keys and values count as further rows, and the keys and values are laid
/// out in panels once for all the rows that a thread computes with them.
#include "Common/Arithmetic.h"
#include "Cpu/Loop/Sweeps.h"
#include "Cpu/Matmul/DotProducts.h"
#include "Cpu/Matmul/MicroKernel.h"
#include "HiddenKeys.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

namespace {
enum Body : size_t { Query, Key, Softmax, Value, Result };
} // namespace

/// Fewer rows than this do not repay fetching a panel from beyond the second-level cache.
static constexpr int64_t wantedBlockRows = 48;
/// The values of this many keys stay in the first-level cache while the rows go past.
static constexpr int64_t keysPerBlock = 128;

/// How many neighbours along the last batch axis have the same keys and values.
static int64_t countSharingHeads(KernelEmitter &emitter) {
  Shape variables = emitter.kernel.getParallelVariables();
  if (variables.size() < 3)
    return 1;
  SymInt head = variables.end()[-3], heads = emitter.kernel.getParallel().end()[-3];
  int64_t divisor = getKnownDivisor(heads);
  for (int64_t count = std::min<int64_t>(divisor, 256); count > 1; --count) {
    if (divisor % count != 0)
      continue;
    SymInt first = SymInt::symbol("group", 0, floorDiv(heads, count) - 1) * count;
    SymInt other = first + SymInt::symbol("member", 0, count - 1);
    auto isShared = [&](mlir::Operation &op) {
      SymInt expression = KernelEmitter::getExpression(&op);
      return expression.substitute(head, first) == expression.substitute(head, other);
    };
    if (llvm::all_of(emitter.getBody(Key), isShared) &&
        llvm::all_of(emitter.getBody(Value), isShared))
      return count;
  }
  return 1;
}

namespace {
class AttentionKernel {
public:
  explicit AttentionKernel(KernelEmitter &emitter)
      : emitter(emitter), variables(emitter.kernel.getParallelVariables()),
        extents(emitter.kernel.getParallel()), inner(emitter.kernel.getInnerVariables()),
        keys(emitter.kernel.getInner()[0]), depth(emitter.kernel.getInner()[1]),
        columns(extents.back()), dtype(emitter.getYieldedType(Query)),
        lanes(choosePanelWidth(emitter.target, dtype, 1)),
        keyWidth(choosePanelWidth(emitter.target, dtype, keys)),
        valueWidth(choosePanelWidth(emitter.target, dtype, columns)),
        sharingHeads(countSharingHeads(emitter)), rows(extents.end()[-2] * sharingHeads),
        scoring(emitter, dtype, keyWidth, rows), weighing(emitter, dtype, valueWidth, rows),
        blockRows(llvm::alignTo(std::clamp<int64_t>(rows.getRange().max, 1, wantedBlockRows),
                                std::lcm(scoring.tileRows, weighing.tileRows))),
        rowBlocks(ceilDiv(rows, blockRows)), keepsPanels(!(rowBlocks <= 1).isTrue()),
        keyPanels(ceilDiv(keys, keyWidth)), valuePanels(ceilDiv(columns, valueWidth)),
        queries(reserve(blockRows, ceilDiv(depth, lanes) * lanes + lanes)),
        packedKeys(reserve((keepsPanels ? keyPanels : 1) * depth, keyWidth)),
        scores(reserve(blockRows, keyPanels * keyWidth + lanes)),
        packedValues(reserve((keepsPanels ? valuePanels * max(ceilDiv(keys, keysPerBlock), 1) : 1) *
                                 keysPerBlock,
                             valueWidth)),
        sums(reserve(blockRows, valuePanels * valueWidth)) {
    if (keepsPanels && dtype == DType::F32 && keys.getRange().max > keyWidth)
      hiddenKeys = HiddenKeys::find(emitter.getBody(Softmax), inner[0]);
    if (hiddenKeys)
      arePanelsTame = emitter.reserveScratch(1);
  }

  Workload emit() {
    Sweeps sweeps = planSweeps();
    Shape counts(extents.begin(), extents.end() - 1);
    counts.back() = rowBlocks;
    if (sharingHeads > 1)
      counts.end()[-2] = floorDiv(counts.end()[-2], sharingHeads);
    emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
      batch = emitter.locate(emitter.begin + offset, llvm::ArrayRef(variables).drop_back(), counts);
      SymInt number = batch.coordinates[variables.end()[-2]];
      block = getBlock(emitter, 0, rows, number, blockRows);
      if (sharingHeads > 1)
        batch.coordinates[getHead()] = batch.coordinates[getHead()] * sharingHeads;
      if (keepsPanels)
        emitter.when(eq(offset, 0) || eq(number, 0), [&] { packAll(); });
      forEachRow([&](const Point &point, SymInt row) {
        emitMatrixCopy(emitter, emitter.getBody(Query), point, getWhole(0, 1),
                       getWhole(inner[1], depth), getSubmatrix(emitter, queries, row), lanes);
      });
      neededKeys = hiddenKeys ? findNeededKeys() : getWhole(inner[0], keys);

      emitScores();
      forEachRow([&](const Point &point, SymInt row) {
        currentScores = getSubmatrix(emitter, scores, row).pointer;
        sweeps.emit(point, Sweeps::Axis{inner[0], 0, getVectorCount(neededKeys, sweepWidth)});
      });
      emitSums();
      forEachRow([&](const Point &point, SymInt row) {
        emitProductRow(emitter, emitter.getBody(Result), point, getWhole(variables.back(), columns),
                       getSubmatrix(emitter, sums, row), lanes);
      });
    });

    SymInt batches = product(Shape(counts.begin(), counts.end() - 1));
    SymInt rowCycles =
        floorDiv(depth + columns, 2) + KernelEmitter::estimateCycles(emitter.getBody(Softmax));
    SymInt vectors = ceilDiv(keys, lanes), packingCycles = vectors * (depth + columns) * 4;
    return {product(counts), batches * (vectors * rows * rowCycles + packingCycles),
            keepsPanels ? packingCycles : 0};
  }

private:
  Matrix reserve(SymInt rowCount, SymInt stride) {
    return {emitter.reserveScratch(rowCount * stride * getByteSize(dtype)), dtype, stride};
  }

  SymInt getHead() const { return variables.end()[-3]; }
  Span getWhole(SymInt variable, SymInt extent) {
    return {variable, 0, extent, getKnownDivisor(extent)};
  }

  Sweeps planSweeps() {
    mlir::Block &body = emitter.getBody(Softmax);
    sweepWidth =
        emitter.chooseWidth(body, inner[0], lanes * emitter.countInterleaved(body, keys), lanes);
    auto getScore = [this](Point &at) {
      return emitter.load(currentScores, dtype, at.coordinates[inner[0]], at.lanes);
    };
    auto takeProbability = [this](mlir::Value value, Point &at) {
      emitter.store(value, currentScores, dtype, at.coordinates[inner[0]], at.lanes);
    };
    return {emitter, body, inner[0], keys, sweepWidth, 1, {getScore, takeProbability}};
  }

  Point getRowPoint(SymInt row) {
    SymInt number = block.first + row;
    SymInt position = emitter.let(floorDiv(number, sharingHeads), extents.end()[-2] - 1);
    Point point = batch.with(variables.end()[-2], position);
    if (sharingHeads > 1)
      point.coordinates[getHead()] =
          point.coordinates[getHead()] +
          emitter.let(number - position * sharingHeads, sharingHeads - 1);
    return point;
  }

  void forEachRow(llvm::function_ref<void(const Point &, SymInt)> visit) {
    emitter.loop(block.count, [&](SymInt row) { visit(getRowPoint(row), row); });
  }

  Matrix getKeyPanel(SymInt number) {
    return getSubmatrix(emitter, packedKeys, keepsPanels ? number * depth : 0);
  }
  Matrix getValuePanel(SymInt keyBlock, SymInt number) {
    return getSubmatrix(emitter, packedValues,
                        keepsPanels ? (keyBlock * valuePanels + number) * keysPerBlock : 0);
  }

  void pack(Body body, const Span &rowSpan, const Span &columnSpan, const Matrix &panel) {
    emitMatrixCopy(emitter, emitter.getBody(body), batch, rowSpan, columnSpan, panel, lanes);
    if (hiddenKeys)
      emitter.store(
          emitCombine(emitter, Combiner::Min, DType::Bool,
                      emitter.load(arePanelsTame, DType::Bool, 0),
                      HiddenKeys::isTame(emitter, panel, rowSpan.count, columnSpan, lanes)),
          arePanelsTame, DType::Bool, 0);
  }
  void packKeys(SymInt number) {
    pack(Key, getWhole(inner[1], depth), getBlock(emitter, inner[0], keys, number, keyWidth),
         getKeyPanel(number));
  }
  void packValues(SymInt keyBlock, SymInt number) {
    pack(Value, getBlock(emitter, inner[0], keys, keyBlock, keysPerBlock),
         getBlock(emitter, variables.back(), columns, number, valueWidth),
         getValuePanel(keyBlock, number));
  }

  void packAll() {
    if (hiddenKeys)
      emitter.store(emitter.integer(emitter.getI1Type(), 1), arePanelsTame, DType::Bool, 0);
    emitter.loop(keyPanels, [&](SymInt number) { packKeys(number); });
    emitter.loop(ceilDiv(keys, keysPerBlock), [&](SymInt keyBlock) {
      emitter.loop(valuePanels, [&](SymInt number) { packValues(keyBlock, number); });
    });
  }

  Span findNeededKeys() {
    Span all = getWhole(inner[0], keys);
    mlir::Value isTame = emitCombine(
        emitter, Combiner::Min, DType::Bool, emitter.load(arePanelsTame, DType::Bool, 0),
        HiddenKeys::isTame(emitter, queries, block.count, getWhole(inner[1], depth), lanes));
    mlir::Value least = emitter.select(isTame, emitter.evaluate(0), emitter.evaluate(keyPanels));
    mlir::Value panels =
        emitter.loop(block.count, {least}, [&](SymInt row, const Values &most) -> Values {
          return {emitCombine(
              emitter, Combiner::Max, DType::I64, most[0],
              hiddenKeys->countNeeded(emitter, getRowPoint(row), all, keyWidth, lanes))};
        })[0];
    return {inner[0], 0, emitter.let(min(emitter.name(panels) * keyWidth, keys), keys),
            std::gcd(all.multiple, keyWidth)};
  }

  void multiplyBlock(MicroKernel &micro, const Span &steps, const Matrix &left, const Matrix &panel,
                     const Matrix &result, SymBool accumulates) {
    emitter.loop(ceilDiv(block.count, micro.tileRows), [&](SymInt tile) {
      SymInt row = tile * micro.tileRows;
      micro.multiply({emitter.let(min(block.count - row, micro.tileRows), micro.tileRows), steps,
                      getSubmatrix(emitter, left, row), panel.pointer,
                      getSubmatrix(emitter, result, row), accumulates});
    });
  }

  void emitScores() {
    Span depthSpan = getWhole(inner[1], depth);
    if (prefersDotProducts(emitter, emitter.getBody(Key), rows, inner[1], inner[0], lanes))
      return emitDotProducts(emitter, queries, *rows.getConstant(), emitter.getBody(Key), batch,
                             depthSpan, neededKeys, scores, false, lanes);
    emitter.loop(ceilDiv(neededKeys.count, keyWidth), [&](SymInt number) {
      if (!keepsPanels)
        packKeys(number);
      multiplyBlock(scoring, depthSpan, queries, getKeyPanel(number),
                    getSubmatrix(emitter, scores, 0, number * keyWidth), false);
    });
  }

  void emitSums() {
    emitter.loop(max(ceilDiv(neededKeys.count, keysPerBlock), 1), [&](SymInt keyBlock) {
      Span keySpan = getBlock(emitter, inner[0], neededKeys.count, keyBlock, keysPerBlock);
      keySpan.multiple = std::gcd(neededKeys.multiple, keysPerBlock);
      emitter.loop(valuePanels, [&](SymInt number) {
        if (!keepsPanels)
          packValues(keyBlock, number);
        multiplyBlock(weighing, keySpan, getSubmatrix(emitter, scores, 0, keySpan.first),
                      getValuePanel(keyBlock, number),
                      getSubmatrix(emitter, sums, 0, number * valueWidth), keyBlock > 0);
      });
    });
  }

  KernelEmitter &emitter;
  Shape variables, extents, inner;
  SymInt keys, depth, columns;
  DType dtype;
  int64_t lanes, keyWidth, valueWidth, sharingHeads;
  /// The queries of all the heads that share keys, with the heads varying fastest.
  SymInt rows;
  MicroKernel scoring, weighing;
  int64_t blockRows;
  SymInt rowBlocks;
  /// With one block of rows each panel is used once, so the next may take its place.
  bool keepsPanels;
  SymInt keyPanels, valuePanels;
  Matrix queries, packedKeys, scores, packedValues, sums;
  std::optional<HiddenKeys> hiddenKeys;
  /// A bool in scratch memory.
  mlir::Value arePanelsTame;

  /// The item that is being emitted.
  Point batch;
  Span block;
  Span neededKeys;
  int64_t sweepWidth = 0;
  mlir::Value currentScores;
};
} // namespace

Workload codegen::emitAttentionKernel(KernelEmitter &emitter) {
  return AttentionKernel(emitter).emit();
}
