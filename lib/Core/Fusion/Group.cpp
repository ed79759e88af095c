#include "Group.h"

using namespace rushlight;
using namespace rushlight::core;

Indices core::getSiblingIndices(const Group &group, mlir::Operation *sibling,
                                const Indices &indices) {
  return reshapeIndices(indices, getTensorType(group.root->getResult(0)).getSizes(),
                        getTensorType(sibling->getResult(0)).getSizes());
}

bool core::uses(const Indices &indices, SymInt variable) {
  return llvm::any_of(indices, [&](SymInt index) { return index.dependsOn(variable); });
}

std::vector<Axis> core::getUnusedAxes(llvm::ArrayRef<Axis> axes, const Indices &indices) {
  std::vector<Axis> unused;
  llvm::copy_if(axes, std::back_inserter(unused),
                [&](const Axis &axis) { return !uses(indices, axis.variable); });
  return unused;
}

Indices core::addAxes(std::vector<Axis> &axes, llvm::StringRef prefix,
                      llvm::ArrayRef<SymInt> extents) {
  Indices variables = getVariables(prefix, extents);
  for (auto [variable, extent] : llvm::zip(variables, extents))
    if (extent != 1)
      axes.push_back({variable, extent});
  return variables;
}
