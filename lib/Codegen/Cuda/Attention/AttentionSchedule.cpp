#include "AttentionSchedule.h"

#include "Common/Multiples.h"
#include "Cuda/Matmul/TensorCore.h"
#include "WarpProducts.h"
#include "rushlight/Core/Siblings.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;

SymInt AttentionSchedule::countRowBlocks(const AttentionProblem &problem) const {
  return ceilDiv(problem.rows, getBlockRows());
}

SymInt AttentionSchedule::countColumnBlocks(const AttentionProblem &problem) const {
  return max(ceilDiv(problem.columns, tileColumns), 1);
}

SymInt AttentionSchedule::countTiles(const AttentionProblem &problem) const {
  return ceilDiv(problem.keys, getTileKeys());
}

SymInt AttentionSchedule::countParts(const AttentionProblem &problem) const {
  return parts == 1 ? 1 : max(min(countTiles(problem), parts), 1);
}

Grid AttentionSchedule::getGrid(const AttentionProblem &problem) const {
  return {problem.keySets * countRowBlocks(problem) * countColumnBlocks(problem) *
              countParts(problem),
          attentionThreads,
          format("{} keys={} values={} block={}x{} sharing-heads={} parts={}",
                 problem.softmax ? "flash" : "sweeps", problem.keyType, problem.valueType,
                 getBlockRows(), getTileKeys(), problem.sharingHeads, parts)};
}

/// The fewest blocks that a launch may have decide, so that a batch changes no bits.
static int64_t chooseParts(const AttentionProblem &problem, const AttentionSchedule &schedule,
                           bool hasFewRows, const CudaEmitter &emitter) {
  constexpr int64_t maxParts = 32, minPartTiles = 2, wantedBlocksEach = 2;
  SymInt blocks = schedule.getGrid(problem).blocks;
  if (!problem.softmax || !(hasFewRows || blocks.isConstant()))
    return 1;
  int64_t least = std::max<int64_t>(blocks.getRange().min, 1) * getMostSiblings(emitter.kernel);
  int64_t wanted = wantedBlocksEach * emitter.gpu.multiprocessors / least;
  int64_t worthwhile = schedule.countTiles(problem).getRange().max / minPartTiles;
  return std::clamp<int64_t>(std::min(wanted, worthwhile), 1, maxParts);
}

static AttentionSchedule chooseSchedule(const AttentionProblem &problem, int64_t mostRows,
                                        const CudaEmitter &emitter) {
  // The sums of more columns would not fit the registers.
  constexpr int64_t step = 16, maxColumns = 128, maxDepth = 256, partialSize = 64;
  auto getTileSize = [&](SymInt size, int64_t most) {
    return size.isConstant() ? std::clamp(roundUp(size, step).getConstantTerm(), step, most)
                             : partialSize;
  };
  bool usesTensorCores = isHalf(problem.keyType);
  AttentionSchedule schedule{.rowWarps = attentionWarps};
  schedule.warpRows = !usesTensorCores && mostRows <= quadCount ? quadCount : fragmentRows;
  // Only an online softmax can merge what several warps have made of a row.
  while (problem.softmax && schedule.rowWarps > 1 && mostRows <= schedule.getBlockRows() / 2)
    schedule.rowWarps /= 2;
  schedule.keyWarps = attentionWarps / schedule.rowWarps;
  int64_t tileKeys = isHalf(problem.valueType) ? 64 : 32;
  schedule.warpKeys = std::max(tileKeys / schedule.keyWarps, usesTensorCores ? step : step / 2);
  schedule.tileColumns = getTileSize(problem.columns, maxColumns);
  schedule.tileDepth = getTileSize(problem.depth, maxDepth);
  schedule.holdsQueries = (problem.depth <= schedule.tileDepth).isTrue() &&
                          WarpProducts::countSharedBytes(problem, schedule) <= cuda::maxSharedBytes;
  if (!schedule.holdsQueries)
    schedule.tileDepth = partialSize;
  schedule.parts = chooseParts(problem, schedule, mostRows <= schedule.getBlockRows(), emitter);
  return schedule;
}

std::vector<AttentionSchedule> ptx::chooseAttentionSchedules(const AttentionProblem &problem,
                                                             const CudaEmitter &emitter) {
  std::vector schedules = {chooseSchedule(problem, problem.rows.getRange().max, emitter)};
  int64_t fewRows = std::max(fragmentRows, problem.sharingHeads);
  SymBool areFew = problem.rows <= fewRows;
  // If the keys are then as few, the work is too little to repay compiling a second schedule.
  if (problem.softmax && !areFew.asInt().isConstant() && problem.keys != problem.queries) {
    schedules[0].condition = !areFew;
    schedules.push_back(chooseSchedule(problem, fewRows, emitter));
    schedules[1].condition = areFew;
  }
  return schedules;
}
