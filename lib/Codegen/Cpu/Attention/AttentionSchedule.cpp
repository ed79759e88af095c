#include "AttentionSchedule.h"

#include "Cpu/Matmul/DotProducts.h"
#include "Cpu/Matmul/FmaTile.h"
#include "rushlight/Support/Format.h"

#include <bit>
#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;

static AttentionSchedule chooseFlash(const AttentionProblem &problem, const Target &target) {
  // Two vectors share each broadcast, which keeps the loads below the multiply-adds. More would
  // only waste more lanes on the last block, and more keys on the diagonal of a causal mask.
  int64_t width = 2 * problem.lanes;
  TileShape tile{countFittingRows(target, problem.dtype, width), width};
  constexpr int64_t wantedKeys = 64;
  return {.method = AttentionMethod::Flash,
          .rows = problem.queries,
          .keyTile = tile,
          .valueTile = tile,
          .blockRows = width,
          .blockKeys = int64_t(llvm::alignTo(wantedKeys, std::lcm(tile.rows, problem.lanes))),
          .keepsCopies = problem.sharingHeads > 1 ? SymBool(true) : problem.queries > width,
          .prefetches = problem.keys * (problem.depth + problem.columns) * sizeof(float) <=
                        target.cacheBytes / 4};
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

std::vector<AttentionSchedule> codegen::chooseAttentionSchedules(const AttentionProblem &problem,
                                                                 bool hasOnlineSoftmax,
                                                                 const Target &target) {
  // More queries fill enough of a vector, or of a tile, to repay copying the keys and values.
  int64_t few = std::max<int64_t>(problem.lanes / 2, 2);
  SymBool areFew = problem.queries <= few;
  std::vector<AttentionSchedule> schedules;
  // If the keys are then as few, the work is too little to repay compiling a second schedule.
  if (areFew.isTrue() || (!areFew.isFalse() && problem.keys != problem.queries)) {
    schedules.push_back(chooseFewRows(problem, min(problem.queries, few), target));
    schedules.back().condition = areFew;
  }
  if (!areFew.isTrue())
    schedules.push_back(hasOnlineSoftmax ? chooseFlash(problem, target)
                                         : chooseRowTiles(problem, target));
  return schedules;
}

std::string codegen::toString(const AttentionSchedule &schedule, const AttentionProblem &problem) {
  constexpr std::array methods = {"flash", "row-tiles", "few-rows"};
  std::string condition =
      schedule.condition.isTrue()
          ? ""
          : format("if queries <= {}: ", schedule.rows.getRange().max / problem.sharingHeads);
  return format("{}{} keys={}x{} values={}x{} block={}x{} sharing-heads={}", condition,
                methods[size_t(schedule.method)], schedule.keyTile.rows, schedule.keyTile.columns,
                schedule.valueTile.rows, schedule.valueTile.columns, schedule.blockRows,
                schedule.blockKeys, problem.sharingHeads);
}
