#include "AttentionAxes.h"

#include "Multiples.h"

using namespace rushlight;
using namespace rushlight::codegen;

static int64_t countSharingHeads(core::KernelOp kernel) {
  Shape variables = kernel.getParallelVariables();
  if (variables.size() < 3)
    return 1;
  SymInt head = variables.end()[-3], heads = kernel.getParallel().end()[-3];
  int64_t divisor = getKnownDivisor(heads);
  for (int64_t count = std::min<int64_t>(divisor, 256); count > 1; --count) {
    if (divisor % count != 0)
      continue;
    SymInt first = SymInt::symbol("group", 0, floorDiv(heads, count) - 1) * count;
    SymInt other = first + SymInt::symbol("member", 0, count - 1);
    auto isShared = [&](mlir::Operation &op) {
      SymInt expression = BodyEvaluator::getExpression(&op);
      return expression.substitute(head, first) == expression.substitute(head, other);
    };
    if (llvm::all_of(kernel.getBodies()[KeyBody].front(), isShared) &&
        llvm::all_of(kernel.getBodies()[ValueBody].front(), isShared))
      return count;
  }
  return 1;
}

AttentionAxes::AttentionAxes(core::KernelOp kernel)
    : sharingHeads(countSharingHeads(kernel)),
      dtype((*kernel.getBodies()[SoftmaxBody].getOps<core::ProductOp>().begin())
                .getType()
                .getDType()) {
  Shape variables = kernel.getParallelVariables(), extents = kernel.getParallel();
  batchVariables.assign(variables.begin(), variables.end() - 2);
  batchExtents.assign(extents.begin(), extents.end() - 2);
  queryVariable = variables.end()[-2];
  queries = extents.end()[-2];
  columnVariable = variables.back();
  columns = extents.back();
  keyVariable = kernel.getInnerVariables()[0];
  keys = kernel.getInner()[0];
  depthVariable = kernel.getInnerVariables()[1];
  depth = kernel.getInner()[1];
}

Shape AttentionAxes::getKeyBatchExtents() const {
  Shape extents = batchExtents;
  if (sharingHeads > 1)
    extents.back() = floorDiv(extents.back(), sharingHeads);
  return extents;
}

Point AttentionAxes::locateKeys(BodyEvaluator &emitter, SymInt number) const {
  Point point = emitter.locate(number, batchVariables, getKeyBatchExtents());
  if (sharingHeads == 1)
    return point;
  SymInt head = batchVariables.back();
  return point.with(head, point.coordinates.at(head) * sharingHeads);
}

Point AttentionAxes::getMember(const Point &first, SymInt member) const {
  if (sharingHeads == 1)
    return first;
  return first.with(batchVariables.back(), first.coordinates.at(batchVariables.back()) + member);
}
