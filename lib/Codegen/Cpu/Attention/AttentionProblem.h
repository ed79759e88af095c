#pragma once

#include "Common/AttentionAxes.h"
#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

struct AttentionProblem : AttentionAxes {
  AttentionProblem(core::KernelOp kernel, const Target &target);

  Span getDepth() const;
  Span getColumns() const;
  /// All the heads that share the keys of `first`, as one side of a box.
  Span getMembers(const Point &first) const;

  /// Those of a vector of `dtype`.
  int64_t lanes;
};

inline Span getWhole(SymInt variable, SymInt extent) {
  return {variable, 0, extent, getKnownDivisor(extent)};
}

} // namespace rushlight::codegen
