#include "AttentionSchedule.h"

#include "Cpu/Matmul/DotProducts.h"
#include "Cpu/Matmul/FmaTile.h"
#include "rushlight/Support/Format.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;

/// Fewer rows than this do not repay fetching a panel from beyond the second-level cache.
static constexpr int64_t wantedBlockRows = 48;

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
    if (llvm::all_of(emitter.getBody(KeyBody), isShared) &&
        llvm::all_of(emitter.getBody(ValueBody), isShared))
      return count;
  }
  return 1;
}

AttentionSchedule codegen::chooseAttentionSchedule(KernelEmitter &emitter) {
  const Target &target = emitter.target;
  Shape extents = emitter.kernel.getParallel(), inner = emitter.kernel.getInnerVariables();
  DType dtype = emitter.getYieldedType(QueryBody);
  int64_t sharingHeads = countSharingHeads(emitter);
  SymInt rows = extents.end()[-2] * sharingHeads;
  auto chooseTile = [&](SymInt columns) {
    return chooseFmaTileShape(target, dtype, rows, choosePanelWidth(target, dtype, columns));
  };
  TileShape keyTile = chooseTile(emitter.kernel.getInner()[0]);
  TileShape valueTile = chooseTile(extents.back());
  int64_t blockRows = llvm::alignTo(std::clamp<int64_t>(rows.getRange().max, 1, wantedBlockRows),
                                    std::lcm(keyTile.rows, valueTile.rows));
  bool suitsDots = rows != 0 && suitsDotProducts(emitter, emitter.getBody(KeyBody), inner[1],
                                                 inner[0], countLanes(target, dtype));
  return {.sharingHeads = sharingHeads,
          .rows = rows,
          .keyTile = keyTile,
          .valueTile = valueTile,
          .blockRows = blockRows,
          .keepsPanels = !(ceilDiv(rows, blockRows) <= 1).isTrue(),
          .usesDotProducts = suitsDots ? rows <= maxDotProductRows : false};
}

std::string codegen::toString(const AttentionSchedule &schedule) {
  std::string keys = format("{}x{}", schedule.keyTile.rows, schedule.keyTile.columns);
  if (schedule.usesDotProducts.isTrue())
    keys = "dot-products";
  else if (!schedule.usesDotProducts.isFalse())
    keys = format("(dot-products if rows <= {}, else {})", maxDotProductRows, keys);
  return format("attention keys={} values={}x{} block={} sharing-heads={} panels={}", keys,
                schedule.valueTile.rows, schedule.valueTile.columns, schedule.blockRows,
                schedule.sharingHeads, schedule.keepsPanels ? "kept" : "reused");
}
