#include "MatmulSchedule.h"

#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;

std::string codegen::toString(const MatmulSchedule &schedule) {
  // These follow the order of their enums.
  const std::array<std::string, 4> methods = {schedule.instruction.getName().str() + "-tiles",
                                              "amx-tiles", "dot-products", "block-products"};
  constexpr std::array lefts = {"in-place", "down-columns", "copied", "transposed"};
  constexpr std::array rights = {"packed",   "widened", "crossed",
                                 "in-place", "copied",  "copied-ahead"};
  constexpr std::array prefetches = {"none", "panel", "panel+result", "list"};
  std::string condition = schedule.condition.isTrue()
                              ? ""
                              : format("if rows {} {}: ", schedule.rows.isConstant() ? "==" : "<=",
                                       schedule.rows.getRange().max);
  return format("{}{} tile={}x{} block={}x{} group={} left={} right={}{} prefetch={} epilogue={}",
                condition, methods[size_t(schedule.method)], schedule.tile.rows,
                schedule.tile.columns, schedule.blockRows, schedule.blockDepth,
                schedule.groupPanels, lefts[size_t(schedule.left)], rights[size_t(schedule.right)],
                schedule.streamsRight ? ",streamed" : "", prefetches[size_t(schedule.prefetching)],
                schedule.hasEpilogueInRegisters ? "registers" : "memory");
}
