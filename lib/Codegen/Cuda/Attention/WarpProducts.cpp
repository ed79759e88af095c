#include "WarpProducts.h"

#include "Common/Arithmetic.h"
#include "Cuda/Matmul/TensorCore.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using mlir::Value;

/// A fragment gives each lane two neighbours, and one load gives it four floats.
static constexpr int64_t fragmentRun = 2, loadRun = 4;
/// The halves of a fragment's depth, and the columns of the two that are loaded together.
static constexpr int64_t fragmentStep = 16;

static int64_t getColumnRun(DType valueType) { return isHalf(valueType) ? fragmentRun : loadRun; }

static SharedTile makeTile(DType dtype, int64_t rows, int64_t columns, int64_t pieceBytes) {
  int64_t bytes = columns * getByteSize(dtype);
  bytes = bytes < bankLineBytes ? llvm::PowerOf2Ceil(bytes) : llvm::alignTo(bytes, bankLineBytes);
  return {{}, dtype, rows, bytes / getByteSize(dtype), std::min(pieceBytes, bytes)};
}

static WarpProducts::Tiles makeTiles(const AttentionProblem &problem,
                                     const AttentionSchedule &schedule) {
  int64_t keys = schedule.getTileKeys(), ownRows = attentionWarps * schedule.warpRows;
  auto getQuadBytes = [](int64_t run) { return quadSize * run * getByteSize(DType::F32); };
  return {makeTile(problem.keyType, schedule.getBlockRows(), schedule.tileDepth, maxAccessBytes),
          makeTile(problem.keyType, keys, schedule.tileDepth, maxAccessBytes),
          makeTile(problem.valueType, keys, schedule.tileColumns, maxAccessBytes),
          makeTile(DType::F32, isHalf(problem.valueType) ? 0 : ownRows, schedule.warpKeys,
                   getQuadBytes(fragmentRun)),
          makeTile(DType::F32, ownRows, schedule.tileColumns,
                   getQuadBytes(getColumnRun(problem.valueType))),
          makeTile(DType::F32, ownRows, 2, bankLineBytes)};
}

/// Calls `place` with each tile and its offset, and returns the bytes of them all.
static int64_t layOut(WarpProducts::Tiles &tiles,
                      llvm::function_ref<void(SharedTile &, int64_t)> place) {
  auto lineUp = [&](std::initializer_list<SharedTile *> together) {
    int64_t end = 0;
    for (SharedTile *tile : together) {
      place(*tile, end);
      end += int64_t(llvm::alignTo(tile->getBytes(), bankLineBytes));
    }
    return end;
  };
  int64_t operands = lineUp({&tiles.queries, &tiles.keys, &tiles.values, &tiles.weights});
  return std::max(operands, lineUp({&tiles.sums, &tiles.notes}));
}

int64_t WarpProducts::countSharedBytes(const AttentionProblem &problem,
                                       const AttentionSchedule &schedule) {
  Tiles tiles = makeTiles(problem, schedule);
  return layOut(tiles, [](SharedTile &, int64_t) {});
}

WarpProducts::WarpProducts(CudaEmitter &emitter, const AttentionProblem &problem,
                           const AttentionSchedule &schedule)
    : rowCount(schedule.warpRows / quadCount), keyCount(schedule.warpKeys / quadSize),
      columnCount(schedule.tileColumns / quadSize), tiles(makeTiles(problem, schedule)),
      emitter(emitter), schedule(schedule),
      firstRow(floorMod(emitter.warp, schedule.rowWarps) * schedule.warpRows),
      firstKey(floorDiv(emitter.warp, schedule.rowWarps) * schedule.warpKeys) {
  Value memory = emitter.reserveShared(countSharedBytes(problem, schedule));
  layOut(tiles, [&](SharedTile &tile, int64_t offset) {
    tile.pointer = emitter.getAddress(memory, DType::U8, offset);
  });
}

SymInt WarpProducts::getOffset(SymInt number, int64_t run) const {
  return (floorDiv(number, run) * quadSize + floorMod(emitter.laneInWarp, quadSize)) * run +
         floorMod(number, run);
}

SymInt WarpProducts::getRow(int64_t number) const {
  return firstRow + number * quadCount + floorDiv(emitter.laneInWarp, quadSize);
}

SymInt WarpProducts::getOwnRow(int64_t number) const {
  return getRow(number) - firstRow + emitter.warp * schedule.warpRows;
}

SymInt WarpProducts::getKey(SymInt number) const {
  return firstKey + getOffset(number, fragmentRun);
}

SymInt WarpProducts::countKeysBefore(SymInt end) const {
  constexpr int64_t period = quadSize * fragmentRun;
  SymInt span = emitter.let(min(max(end - getKey(0), 0), schedule.warpKeys), schedule.warpKeys);
  return emitter.let(
      floorDiv(span, period) * fragmentRun + min(floorMod(span, period), fragmentRun), keyCount);
}

/// `first` is the key or column at which the right fragments start.
void WarpProducts::addFragments(DType dtype, const Values &left, const std::array<Values, 2> &right,
                                int64_t first, Values &sums) {
  size_t rowLength = sums.size() / rowCount;
  for (size_t half = 0; half < right.size(); ++half) {
    size_t upper = first / quadSize + half * fragmentRun, lower = upper + rowLength;
    std::array places = {upper, upper + 1, lower, lower + 1};
    Values before = llvm::map_to_vector(places, [&](size_t place) { return sums[place]; });
    Values after = multiplyFragments(emitter, dtype, left, dtype, right[half], before);
    for (auto [place, sum] : llvm::zip(places, after))
      sums[place] = sum;
  }
}

Values WarpProducts::addScoresOnTensorCores(Values scores) {
  for (int64_t depth = 0; depth < schedule.tileDepth; depth += fragmentStep) {
    Values left = loadLeftFragment(emitter, tiles.queries, Depth::AlongRows, firstRow, depth);
    for (int64_t key = 0; key < schedule.warpKeys; key += fragmentStep)
      addFragments(tiles.keys.dtype, left,
                   loadRightFragments(emitter, tiles.keys, Depth::AlongRows, firstKey + key, depth),
                   key, scores);
  }
  return scores;
}

Values WarpProducts::addScores(Values scores) {
  if (isHalf(tiles.keys.dtype))
    return addScoresOnTensorCores(std::move(scores));
  return emitter.loop(schedule.tileDepth / loadRun, scores, [&](SymInt step, Values sums) {
    llvm::SmallVector<Values, 2> queries;
    for (int64_t row = 0; row < rowCount; ++row)
      queries.push_back(
          emitter.unpack(tiles.queries.load(emitter, getRow(row), step * loadRun, loadRun)));
    for (int64_t number = 0; number < keyCount; ++number) {
      Values key =
          emitter.unpack(tiles.keys.load(emitter, getKey(number), step * loadRun, loadRun));
      for (int64_t lane = 0; lane < loadRun; ++lane)
        for (int64_t row = 0; row < rowCount; ++row) {
          Value &sum = sums[row * keyCount + number];
          sum = emitMultiplyAdd(emitter, DType::F32, queries[row][lane], key[lane], sum);
        }
    }
    return sums;
  });
}

Values WarpProducts::addValuesOnTensorCores(const Values &weights, Values sums) {
  DType dtype = tiles.values.dtype;
  for (int64_t key = 0; key < schedule.warpKeys; key += fragmentStep) {
    Values left;
    for (int64_t place : {int64_t(0), keyCount, fragmentRun, keyCount + fragmentRun}) {
      place += key / quadSize;
      left.push_back(packHalves(emitter, dtype, weights[place], weights[place + 1]));
    }
    for (int64_t column = 0; column < schedule.tileColumns; column += fragmentStep)
      addFragments(
          dtype, left,
          loadRightFragments(emitter, tiles.values, Depth::DownColumns, column, firstKey + key),
          column, sums);
  }
  return sums;
}

Values WarpProducts::addWeightedValues(const Values &weights, Values sums) {
  if (isHalf(tiles.values.dtype))
    return addValuesOnTensorCores(weights, std::move(sums));
  storeRuns(tiles.weights, weights, fragmentRun);
  emitter.synchronizeWarp();
  return emitter.loop(schedule.warpKeys / loadRun, sums, [&](SymInt step, Values next) {
    llvm::SmallVector<Values, 2> factors;
    for (int64_t row = 0; row < rowCount; ++row)
      factors.push_back(
          emitter.unpack(tiles.weights.load(emitter, getOwnRow(row), step * loadRun, loadRun)));
    for (int64_t key = 0; key < loadRun; ++key)
      for (int64_t first = 0; first < columnCount; first += loadRun) {
        Values values = emitter.unpack(tiles.values.load(emitter, firstKey + step * loadRun + key,
                                                         getOffset(first, loadRun), loadRun));
        for (int64_t row = 0; row < rowCount; ++row)
          for (int64_t lane = 0; lane < loadRun; ++lane) {
            Value &sum = next[row * columnCount + first + lane];
            sum = emitMultiplyAdd(emitter, DType::F32, factors[row][key], values[lane], sum);
          }
      }
    return next;
  });
}

void WarpProducts::storeRuns(const SharedTile &tile, const Values &elements, int64_t run) {
  int64_t rowLength = int64_t(elements.size()) / rowCount;
  for (int64_t first = 0; first < elements.size(); first += run)
    tile.store(emitter, emitter.pack(llvm::ArrayRef(elements).slice(first, run)),
               getOwnRow(first / rowLength), getOffset(first % rowLength, run), run);
}

void WarpProducts::storeSums(const Values &sums) {
  awaitCopies(emitter);
  emitter.synchronize();
  storeRuns(tiles.sums, sums, getColumnRun(tiles.values.dtype));
}
