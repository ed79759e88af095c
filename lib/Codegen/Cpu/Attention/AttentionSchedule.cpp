#include "AttentionSchedule.h"

#include "Cpu/Matmul/DotProducts.h"
#include "Cpu/Matmul/FmaTile.h"
#include "rushlight/Support/Format.h"

#include <bit>
#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;

static constexpr int64_t minFlashTileRows = 6;

static AttentionSchedule chooseFlash(const AttentionProblem &problem, const Target &target) {
  // Two vectors share each broadcast, which keeps the loads below the multiply-adds. More would
  // only waste more lanes on the last block, and more keys on the diagonal of a causal mask.
  int64_t width = 2 * problem.lanes;
  int64_t fitting = countFittingRows(target, problem.dtype, width);
  // The tallest tile that wastes least, among those with enough sums to hide the latency.
  auto chooseTile = [&](SymInt rows) -> TileShape {
    int64_t best = fitting;
    for (int64_t height = fitting; rows.isConstant() && height >= minFlashTileRows; --height)
      if ((roundUp(rows, height) < roundUp(rows, best)).isTrue())
        best = height;
    return {best, width};
  };
  constexpr int64_t wantedKeys = 128, maxGroupItems = 16, typicalWidth = 256;
  TileShape keyTile = chooseTile(wantedKeys);
  int64_t itemBytes = (problem.depth + problem.columns).getConstant().value_or(typicalWidth) *
                      width * sizeof(float);
  return {.method = AttentionMethod::Flash,
          .rows = problem.queries,
          .keyTile = keyTile,
          .valueTile = chooseTile(problem.columns),
          .blockRows = width,
          .blockKeys = int64_t(llvm::alignTo(wantedKeys, keyTile.rows)),
          .groupItems = std::clamp<int64_t>(target.cacheBytes / 3 / std::max<int64_t>(itemBytes, 1),
                                            1, maxGroupItems)};
}

static AttentionSchedule chooseRowTiles(const AttentionProblem &problem, const Target &target) {
  // Fewer rows than this do not repay fetching a panel from beyond the second-level cache.
  constexpr int64_t wantedRows = 48;
  SymInt rows = problem.queries * problem.sharingHeads;
  auto chooseTile = [&](SymInt columns) {
    return chooseFmaTileShape(target, problem.dtype, rows,
                              choosePanelWidth(target, problem.dtype, columns));
  };
  TileShape keyTile = chooseTile(problem.keys), valueTile = chooseTile(problem.columns);
  int64_t blockRows = llvm::alignTo(std::clamp<int64_t>(rows.getRange().max, 1, wantedRows),
                                    std::lcm(keyTile.rows, valueTile.rows));
  return {.method = AttentionMethod::RowTiles,
          .rows = rows,
          .keyTile = keyTile,
          .valueTile = valueTile,
          .blockRows = blockRows,
          .blockKeys = 128,
          .keepsCopies = !(rows <= blockRows).isTrue()};
}

/// Every tile is whole, so symbolic queries run the same code as a single one.
static AttentionSchedule chooseFewRows(const AttentionProblem &problem, SymInt queries,
                                       const Target &target) {
  constexpr int64_t maxBlockRows = 32, maxVectors = 8;
  SymInt rows = queries * problem.sharingHeads;
  int64_t height = maxDotProductRows;
  while (getKnownDivisor(rows) % height != 0)
    --height;
  // Each vector of a tile takes a register for itself and one for each row.
  uint64_t fitting =
      std::clamp<int64_t>((target.vectorRegisters - 1) / (height + 1), 1, maxVectors);
  auto chooseTile = [&](SymInt columns) -> TileShape {
    uint64_t needed = ceilDiv(columns, problem.lanes).getRange().max;
    return {height,
            problem.lanes * int64_t(std::min(std::bit_floor(fitting), std::bit_ceil(needed)))};
  };
  return {.method = AttentionMethod::FewRows,
          .rows = rows,
          .keyTile = chooseTile(problem.keys),
          .valueTile = chooseTile(problem.columns),
          .blockRows = std::clamp(rows.getRange().max, height, maxBlockRows) / height * height,
          .blockKeys = maxVectors * problem.lanes};
}

static AttentionSchedule chooseStreamed(const AttentionProblem &problem, SymInt queries,
                                        bool maySplit, const Target &target) {
  AttentionSchedule schedule = chooseFewRows(problem, queries, target);
  schedule.method = AttentionMethod::Streamed;
  schedule.keyTile.columns = std::min(schedule.keyTile.columns, streamedTileKeys);
  schedule.blockKeys = streamedBlockKeys;
  // The fewest heads that a launch may have decide, so that a batch changes no bits.
  constexpr int64_t wantedItems = 24, maxParts = 16;
  int64_t heads = std::max<int64_t>(product(problem.getKeyBatchExtents()).getRange().min, 1);
  if (maySplit && problem.keys.getRange().max > 2 * streamedBlockKeys)
    schedule.parts =
        std::min<int64_t>(llvm::PowerOf2Ceil(llvm::divideCeil(wantedItems, heads)), maxParts);
  return schedule;
}

std::vector<AttentionSchedule> codegen::chooseAttentionSchedules(const AttentionProblem &problem,
                                                                 bool hasOnlineSoftmax,
                                                                 bool maySplit,
                                                                 const Target &target) {
  // More queries fill enough of a vector, or of a tile, to repay copying the keys and values.
  int64_t few = std::max<int64_t>(problem.lanes / 2, 2);
  SymBool areFew = problem.queries <= few;
  std::vector<AttentionSchedule> schedules;
  // If the keys are then as few, the work is too little to repay compiling a second schedule.
  if (areFew.isTrue() || (!areFew.isFalse() && problem.keys != problem.queries)) {
    SymInt queries = min(problem.queries, few);
    schedules.push_back(hasOnlineSoftmax
                            ? chooseStreamed(problem, queries, maySplit && areFew.isTrue(), target)
                            : chooseFewRows(problem, queries, target));
    schedules.back().condition = areFew;
  }
  if (!areFew.isTrue())
    schedules.push_back(hasOnlineSoftmax ? chooseFlash(problem, target)
                                         : chooseRowTiles(problem, target));
  return schedules;
}

std::string codegen::toString(const AttentionSchedule &schedule, const AttentionProblem &problem) {
  constexpr std::array methods = {"flash", "streamed", "row-tiles", "few-rows"};
  std::string condition =
      schedule.condition.isTrue()
          ? ""
          : format("if queries <= {}: ", schedule.rows.getRange().max / problem.sharingHeads);
  return format("{}{} keys={}x{} values={}x{} block={}x{} sharing-heads={}{}", condition,
                methods[size_t(schedule.method)], schedule.keyTile.rows, schedule.keyTile.columns,
                schedule.valueTile.rows, schedule.valueTile.columns, schedule.blockRows,
                schedule.blockKeys, problem.sharingHeads,
                schedule.parts > 1 ? format(" parts={}", schedule.parts) : "");
}
