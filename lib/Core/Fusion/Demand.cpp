#include "Demand.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;

/// The demand on an operand that has only the `kept` indices, and repeats along the `dropped` ones.
static Demand repeat(Demand demand, Indices kept, const Indices &dropped) {
  for (SymInt index : dropped)
    for (SymInt symbol : index.getSymbols())
      if (isLoopVariable(symbol) && uses(kept, symbol))
        demand.cover = Cover::Other;
  demand.indices = std::move(kept);
  return demand;
}

Demand core::passThroughView(Operation *view, Demand demand) {
  if (demand.isComputable() && mlir::isa<StridedOp>(view))
    demand.cover = Cover::Other;
  Indices viewed = getViewedIndices(view, demand.indices);
  if (!demand.isComputable()) {
    demand.indices = std::move(viewed);
    return demand;
  }
  demand.path.push_back(view);
  if (mlir::isa<SliceOp>(view))
    demand.cover = Cover::Partial;
  Indices dropped;
  if (mlir::isa<BroadcastOp>(view))
    for (auto [index, viewedIndex] : llvm::zip(demand.indices, viewed))
      if (index != viewedIndex) {
        dropped.push_back(index);
        if (viewedIndex != 0)
          demand.cover = Cover::Other;
      }
  return repeat(demand, std::move(viewed), dropped);
}

Demand core::passToIndices(Operation *op, size_t rank, const Demand &demand) {
  llvm::ArrayRef<SymInt> all = demand.indices;
  Demand leading = repeat(demand, all.take_front(rank), all.drop_front(rank));
  leading.path.push_back(op);
  return leading;
}

Demand core::passThroughReduction(ReduceOp op, Demand demand) {
  Shape variables;
  for (const Axis &axis : demand.group->inner)
    variables.push_back(axis.variable);
  demand.indices = getReducedIndices(op, demand.indices, variables);
  if (variables.empty())
    demand.cover = Cover::Other;
  return demand;
}
