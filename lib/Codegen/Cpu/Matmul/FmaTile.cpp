#include "FmaTile.h"

#include "Common/Arithmetic.h"
#include "CrossedProducts.h"
#include "FmaPrefetcher.h"
#include "NarrowOperands.h"
#include "Outline.h"
#include "RowLayout.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

/// More rows than this would need more address registers than x86 has.
static constexpr int64_t maxTileRows = 8;
/// The loop of whole tiles takes so many steps at a time. The others are not worth the time that
/// unrolling them would take to compile.
static constexpr int64_t wholeTileSteps = 4;
/// One cache line in an iteration.
static constexpr int64_t lowPrefetchRate = cacheLineBytes / wholeTileSteps;

int64_t codegen::countLanes(const Target &target, DType dtype) {
  return target.vectorBytes / std::max<int64_t>(getByteSize(getComputeType(dtype)), 4);
}

int64_t codegen::choosePanelWidth(const Target &target, DType dtype, SymInt columns) {
  // Each vector of a panel takes a register for itself and one for each row; one holds a broadcast.
  constexpr int64_t rows = 6;
  int64_t lanes = countLanes(target, dtype), most = (target.vectorRegisters - 1) / (rows + 1);
  int64_t needed = llvm::divideCeil(std::max<int64_t>(columns.getRange().max, 1), lanes);
  if (!columns.isConstant())
    return std::min(needed, most) * lanes;
  int64_t panels = llvm::divideCeil(needed, most), vectors = llvm::divideCeil(needed, panels);
  // A tile of fewer rows and one more vector costs less than computing many columns of padding.
  bool isWasteful = (panels * vectors - needed) * 16 > needed;
  return (isWasteful && needed % (most + 1) == 0 ? most + 1 : vectors) * lanes;
}

int64_t codegen::countFittingRows(const Target &target, DType dtype, int64_t panelWidth) {
  int64_t vectors = panelWidth / countLanes(target, dtype);
  return std::min((target.vectorRegisters - 1) / vectors - 1, maxTileRows);
}

TileShape codegen::chooseFmaTileShape(const Target &target, DType dtype, SymInt rows,
                                      int64_t panelWidth) {
  int64_t fitting = countFittingRows(target, dtype, panelWidth);
  if (!rows.isConstant())
    return {fitting, panelWidth};
  int64_t count = std::max<int64_t>(*rows.getConstant(), 1);
  return {llvm::divideCeilSigned(count, llvm::divideCeilSigned(count, fitting)), panelWidth};
}

namespace {
/// The body of the function that computes a tile of `shape`.
class TileFunction {
public:
  /// With `mayLackRows`, `tile.rows` may be less than the rows of `shape`.
  TileFunction(KernelEmitter &emitter, const Tile &tile, const MultiplyInstruction &instruction,
               TileShape shape, bool mayLackRows, int64_t unrolledSteps,
               const CrossedProducts *crossed)
      : emitter(emitter), tile(tile), instruction(instruction), crossed(crossed), shape(shape),
        mayLackRows(mayLackRows), unrolledSteps(unrolledSteps), dtype(tile.sums.dtype),
        whole{instruction.lanes}, group(instruction.getGroup()), bandRows(instruction.getRows()),
        bands(llvm::divideCeil(shape.rows, bandRows)),
        vectors(shape.columns / whole.width * bandRows),
        steps(emitter.let(ceilDiv(tile.depth.count, group))),
        iterations(emitter.let(floorDiv(steps, unrolledSteps))),
        prefetcher(emitter, tile, shape, group, unrolledSteps, iterations) {}

  /// `runs` is the value of `tile.left.runs`.
  void emit(SymInt runs) {
    locateRows();
    prefetcher.fetchOldSums();
    Value zero = emitter.splat(emitIdentity(emitter, Combiner::Sum, dtype), whole.width);
    Values sums = emitter.loop(
        runs, crossed ? crossed->startSums(tile, shape) : Values(bands * vectors, zero),
        [&](SymInt run, const Values &sums) { return addRun(run, sums); });
    prefetcher.fetchRestOfList();
    emitter.when(
        tile.accumulates, [&] { finish(sums, /*addsOld=*/true); },
        [&] { finish(sums, /*addsOld=*/false); });
  }

private:
  /// In place of a row that is lacking, the last one is read again.
  void locateRows() {
    rowStarts = tile.left.starts;
    for (int64_t row = rowStarts.size(); row < shape.rows; ++row) {
      SymInt read = mayLackRows && row > 0 ? min(tile.rows - 1, row) : row;
      rowStarts.push_back(emitter.let(read * tile.left.matrix.rowStride));
    }
    rowStarts.resize(shape.rows);
    rowStarts.resize(bands * bandRows, rowStarts.back());
  }

  Values addRun(SymInt run, Values sums) {
    Value left = getSubmatrix(emitter, tile.left.matrix, 0,
                              tile.left.runStart.substitute(getRunSymbol(), run))
                     .pointer;
    Matrix panel = getSubmatrix(emitter, tile.panel, run * tile.depth.count);
    prefetcher.beginRun(run);
    sums = emitter.loop(iterations, sums, [&](SymInt iteration, Values carried) {
      prefetcher.fetchInIteration(iteration);
      for (int64_t offset = 0; offset < unrolledSteps; ++offset) {
        prefetcher.fetchInStep(panel, iteration, offset);
        SymInt step = iteration * unrolledSteps + offset;
        if (!crossed)
          carried = addStep(left, panel, step, carried);
        else if (offset % 2 == 0)
          carried = crossed->addTwoSteps(tile, shape, step, carried);
      }
      return carried;
    });
    if (crossed || unrolledSteps == 1 || tile.depth.multiple % (unrolledSteps * group) == 0)
      return sums;
    SymInt done = iterations * unrolledSteps;
    return emitter.loop(steps - done, sums, [&](SymInt offset, const Values &carried) {
      return addStep(left, panel, done + offset, carried);
    });
  }

  /// `sums` holds the vectors of the tile, band by band.
  Values addStep(Value left, const Matrix &panel, SymInt step, Values sums) {
    SymInt along = step * group * tile.left.depthStride;
    Values factors(bands), right(vectors);
    for (int64_t number = 0; number < bands * vectors; ++number) {
      // The side with fewer vectors stays in registers while the other passes.
      int64_t band = bands < vectors ? number % bands : number / vectors;
      int64_t vector = bands < vectors ? number / bands : number % vectors;
      if (!right[vector])
        right[vector] = instruction.loadPanel(
            emitter, panel.pointer,
            (step * panel.rowStride + vector * whole.width / bandRows) * group);
      if (!factors[band])
        factors[band] = instruction.loadLeft(
            emitter, left,
            {rowStarts[band * bandRows] + along, rowStarts[(band + 1) * bandRows - 1] + along});
      Value &sum = sums[band * vectors + vector];
      sum = instruction.multiply(emitter, factors[band], right[vector], sum);
    }
    return sums;
  }

  void finish(const Values &sums, bool addsOld) {
    for (int64_t row = 0; row < shape.rows; ++row)
      for (int64_t vector = 0; vector < vectors / bandRows; ++vector) {
        int64_t column = vector * whole.width;
        SymInt position = row * tile.sums.rowStride + column + whole.getLane();
        Value sum =
            instruction.pickSums(emitter, llvm::ArrayRef(sums).drop_front(row / bandRows * vectors),
                                 row % bandRows, vector);
        if (addsOld)
          sum = emitCombine(emitter, Combiner::Sum, dtype,
                            emitter.load(tile.sums.pointer, dtype, position, whole), sum);
        if (tile.epilogue)
          tile.epilogue(row, column, sum);
        else
          emitter.store(sum, tile.sums.pointer, dtype, position, whole);
      }
  }

  KernelEmitter &emitter;
  const Tile &tile;
  const MultiplyInstruction &instruction;
  /// Null for plain products.
  const CrossedProducts *crossed;
  TileShape shape;
  bool mayLackRows;
  int64_t unrolledSteps;
  DType dtype;
  Lanes whole;
  int64_t group;
  /// The rows that share vectors of sums are a band, which has so many `vectors`.
  int64_t bandRows, bands, vectors;
  /// The steps in one run of the depth, and the iterations of the unrolled loop over them.
  SymInt steps, iterations;
  FmaPrefetcher prefetcher;
  Shape rowStarts;
};
} // namespace

FmaTile::FmaTile(KernelEmitter &emitter, TileShape shape, const MultiplyInstruction &instruction,
                 SymInt allRows, bool crossesProducts)
    : TileKernel(shape, instruction.types, instruction.getGroup()), emitter(emitter),
      instruction(instruction), hasStaticRows(allRows.isConstant()),
      crossesProducts(crossesProducts) {
  if (!hasStaticRows)
    for (int64_t height = 1; height < shape.rows; height *= 2)
      heights.push_back(height);
  else if (int64_t rest = *allRows.getConstant() % shape.rows)
    heights.push_back(rest);
  heights.push_back(shape.rows);
}

int64_t FmaTile::getDepthUnit(const MultiplyInstruction &instruction) {
  return instruction.lanes * instruction.getGroup() / instruction.getRows();
}

int64_t FmaTile::getLeftStride(int64_t blockDepth) const {
  // An odd number of vectors keeps the rows of a tile in different cache sets.
  int64_t unit = getDepthUnit(instruction);
  return ((blockDepth / unit + crossesProducts) | 1) * unit;
}

void FmaTile::copyLeft(mlir::Block &body, const Point &point, const Span &rows, const Span &depth,
                       const Matrix &destination) {
  if (stepDepth == 1)
    emitMatrixCopy(emitter, body, point, rows, depth, destination, instruction.lanes);
  else
    copyNarrowRows(emitter, body, point, rows, depth, destination, stepDepth,
                   getDepthUnit(instruction));
  if (crossesProducts)
    CrossedProducts(emitter, instruction).noteRowTerms(destination, rows.count, depth.count);
}

void FmaTile::copyPanel(mlir::Block &body, const Point &point, const Span &depth,
                        const Span &columns, const Matrix &destination) {
  if (stepDepth == 1)
    emitMatrixCopy(emitter, body, point, depth, columns, destination, instruction.lanes);
  else
    copyInGroups(emitter, body, point, depth, columns, destination.pointer,
                 {shape.columns, stepDepth});
}

SymInt FmaTile::choosePrefetchRate(SymInt tiles) {
  // A constant rate needs fewer instructions, so a short last block keeps that of the others.
  int64_t stepBytes = shape.columns * stepDepth * getByteSize(types.panel);
  return emitter.let(ceilDiv(stepBytes, hasStaticRows ? tiles.getRange().max : tiles), stepBytes);
}

SymBool FmaTile::takesEpilogue(const Tile &tile) const {
  SymInt rate = tile.prefetch.bytesPerStep;
  bool areAllWhole = hasStaticRows && heights.size() == 1;
  return (areAllWhole ? SymBool(true) : eq(tile.rows, shape.rows)) &&
         (rate.isConstant() ? SymBool(true) : rate <= lowPrefetchRate);
}

void FmaTile::multiply(const Tile &tile) {
  SymInt rate = tile.prefetch.bytesPerStep;
  // With many rows, most tiles are whole and fetch at most one cache line in an iteration. They get
  // a function that counts on both, and only that one holds the epilogue.
  Tile common = tile, other = tile;
  common.rows = shape.rows;
  common.prefetch.bytesPerStep = rate.isConstant() ? rate : min(rate, lowPrefetchRate);
  other.epilogue = {};
  if (hasStaticRows)
    other.rows = heights.front();
  // The functions of the other tiles know no sizes, so that all of a program's matmuls share them.
  for (SymInt *size : {&other.depth.count, &other.left.matrix.rowStride})
    if (size->isConstant() && *size != 0)
      *size = emitter.name(emitter.evaluate(*size));
  emitter.when(
      takesEpilogue(tile),
      [&] {
        emitter.when(
            tile.isWidened,
            [&] { call(common, shape.rows, wholeTileSteps, /*readsWidened=*/true); },
            [&] { call(common, shape.rows, wholeTileSteps, /*readsWidened=*/false); });
      },
      [&] { callByHeight(other); });
}

void FmaTile::callByHeight(const Tile &tile) {
  int64_t lower = 0;
  // A convolution seldom has so few windows that lower tiles would repay their compile time.
  bool takesHighest = !hasStaticRows && !tile.left.starts.empty();
  for (int64_t height : llvm::ArrayRef(heights).take_back(takesHighest ? 1 : heights.size())) {
    SymBool isNeeded = lower == 0 ? SymBool(true) : tile.rows > lower;
    SymBool isEnough = height == shape.rows ? SymBool(true) : tile.rows <= height;
    emitter.when(isNeeded && isEnough, [&] {
      call(tile, height, /*unrolledSteps=*/1, tile.isWidened.isTrue() && !crossesProducts);
    });
    lower = height;
  }
}

void FmaTile::call(Tile tile, int64_t height, int64_t unrolledSteps, bool readsWidened) {
  MultiplyInstruction own = instruction;
  std::optional<CrossedProducts> crossed;
  if (readsWidened && crossesProducts) {
    crossed.emplace(emitter, instruction);
    tile.panel = crossed->getElements(tile.widenedPanel, shape.columns);
  } else if (readsWidened) {
    tile.panel = {tile.widenedPanel, types.accumulator, shape.columns};
    own.types.panel = types.accumulator;
  }
  // The caller works out these numbers, so that the function gets one argument for each.
  auto evaluate = [&](SymInt value) { return emitter.let(value, value.getRange().max); };
  for (SymInt *value :
       {&tile.rows, &tile.depth.count, &tile.left.matrix.rowStride, &tile.left.depthStride,
        &tile.sums.rowStride, &tile.prefetch.bytesPerStep, &tile.prefetch.listLength})
    *value = evaluate(*value);
  llvm::transform(tile.left.starts, tile.left.starts.begin(), evaluate);
  tile.accumulates = SymBool::fromBit(evaluate(tile.accumulates.asInt()));
  // Convolutions that differ only in their taps or their dilation share a function.
  SymInt runs = tile.left.runs, runStride = tile.left.runStart.substitute(getRunSymbol(), 1);
  if (runs != 1 && (runStride >= 0).isTrue() && tile.left.runStart == getRunSymbol() * runStride) {
    runs = emitter.name(emitter.evaluate(runs));
    tile.left.runStart = getRunSymbol() * emitter.name(emitter.evaluate(runStride));
  }
  // A function of its own keeps the kernel's other values out of the registers.
  emitOutlined(emitter, "tile", [&] {
    TileFunction(emitter, tile, own, {height, shape.columns},
                 /*mayLackRows=*/!tile.rows.isConstant(), unrolledSteps,
                 crossed ? &*crossed : nullptr)
        .emit(runs);
  });
}
