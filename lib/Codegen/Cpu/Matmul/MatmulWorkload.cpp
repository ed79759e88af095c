/// What a matmul costs under a schedule, from which the runtime decides how to deal out its items.
#include "AmxTile.h"
#include "FmaTile.h"
#include "MatmulSchedule.h"

using namespace rushlight;
using namespace rushlight::codegen;

/// The cycles that all the rows take with one panel, apart from the epilogue.
static SymInt estimatePanelCycles(const MatmulProblem &problem, const MatmulSchedule &schedule,
                                  int64_t vectors) {
  // A step of AMX costs three cycles for each row, and a few for each cache line of the panel.
  if (schedule.method == MatmulMethod::AmxTiles)
    return ceilDiv(problem.depth, AmxTile::getLayout(problem.right.dtype).step) *
           (schedule.rows * 3 + 200);
  // A vector of the right operand costs half a cycle for each row, and a few to fetch.
  return vectors *
         floorDiv(problem.depth * (schedule.rows + 6), 2 * schedule.instruction.getGroup());
}

/// The cycles that a run of items spends on copies and cache misses before it is up to speed.
static SymInt estimateSetupCycles(const MatmulProblem &problem, const MatmulSchedule &schedule,
                                  int64_t lanes) {
  constexpr int64_t cyclesPerCopiedVector = 8;
  if (schedule.streamsRight)
    return problem.depth * 100;
  bool isAmx = schedule.method == MatmulMethod::AmxTiles;
  // A thread keeps a copy of the whole depth from one run to the next.
  bool keepsLeft = schedule.usesTiles() && schedule.countDepthBlocks(problem) == 1;
  SymInt leftVectors = min(schedule.rows, schedule.blockRows) *
                       ceilDiv(problem.depth, isAmx ? schedule.tile.columns : lanes);
  SymInt left = !schedule.copiesLeft() ? 0 : leftVectors * (keepsLeft ? 1 : cyclesPerCopiedVector);
  // A run's first panel is copied before it is in the cache. AMX prefetches none of its copies.
  bool copiesRight =
      schedule.right == RightAccess::Copied || schedule.right == RightAccess::CopiedAhead;
  SymInt panelVectors = min(problem.depth, schedule.blockDepth) * (schedule.tile.columns / lanes);
  return left + (copiesRight && !isAmx ? panelVectors * cyclesPerCopiedVector : 0);
}

Workload codegen::estimateWorkload(const MatmulProblem &problem, const MatmulSchedule &schedule,
                                   const Target &target) {
  int64_t lanes = countLanes(target, problem.sumType), vectors = schedule.tile.columns / lanes;
  SymInt panels = problem.batches * schedule.countPanels(problem);
  SymInt epilogueCycles = schedule.rows * vectors * problem.epilogueCycles;
  return {.items = panels * ceilDiv(schedule.rows, schedule.blockRows),
          .cycles = panels * (estimatePanelCycles(problem, schedule, vectors) + epilogueCycles),
          .setupCycles = estimateSetupCycles(problem, schedule, lanes)};
}
