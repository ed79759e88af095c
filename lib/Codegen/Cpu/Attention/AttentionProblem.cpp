#include "AttentionProblem.h"

#include "Cpu/Matmul/FmaTile.h"

using namespace rushlight;
using namespace rushlight::codegen;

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

AttentionProblem::AttentionProblem(KernelEmitter &emitter)
    : sharingHeads(countSharingHeads(emitter)), dtype(emitter.getYieldedType(QueryBody)),
      lanes(countLanes(emitter.target, dtype)) {
  Shape variables = emitter.kernel.getParallelVariables(), extents = emitter.kernel.getParallel();
  batchVariables.assign(variables.begin(), variables.end() - 2);
  batchExtents.assign(extents.begin(), extents.end() - 2);
  queryVariable = variables.end()[-2];
  queries = extents.end()[-2];
  columnVariable = variables.back();
  columns = extents.back();
  keyVariable = emitter.kernel.getInnerVariables()[0];
  keys = emitter.kernel.getInner()[0];
  depthVariable = emitter.kernel.getInnerVariables()[1];
  depth = emitter.kernel.getInner()[1];
}
