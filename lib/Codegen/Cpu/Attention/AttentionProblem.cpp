#include "AttentionProblem.h"

#include "Cpu/Matmul/FmaTile.h"

using namespace rushlight;
using namespace rushlight::codegen;

AttentionProblem::AttentionProblem(core::KernelOp kernel, const Target &target)
    : AttentionAxes(kernel), lanes(countLanes(target, dtype)) {}

Span AttentionProblem::getDepth() const { return getWhole(depthVariable, depth); }
Span AttentionProblem::getColumns() const { return getWhole(columnVariable, columns); }

Span AttentionProblem::getMembers(const Point &first) const {
  if (sharingHeads == 1)
    return getWhole(0, 1);
  return {batchVariables.back(), first.coordinates.at(batchVariables.back()), sharingHeads};
}
