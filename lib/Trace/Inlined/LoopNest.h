#pragma once

#include "Elementwise.h"

#include <mlir/IR/AffineMap.h>

namespace rushlight::trace {

/// The loops of a structured op, which are run all at once on whole tensors. A value in the nest
/// has an axis for each loop, of size 1 where it does not vary.
class LoopNest {
public:
  /// Takes the size of each loop from an operand that it indexes directly.
  LoopNest(CoreGraph &graph, llvm::ArrayRef<mlir::AffineMap> maps, const Nodes &operands);

  size_t getDepth() const { return sizes.size(); }
  Node getIndex(size_t loop) const { return makeIota(graph, sizes[loop], loop, getDepth()); }

  /// What each iteration reads of an operand.
  Node load(Node operand, mlir::AffineMap map) const;
  /// The tensor like `output` that results from storing a value which varies only over `map`'s
  /// loops.
  Node store(Node value, mlir::AffineMap map, Node output) const;

  /// These combine over `loops`, in the compute type. The result does not vary over them.
  Node reduce(Combiner combiner, Node value, const ops::Axes &loops) const;
  /// The sum of products of two values that have one compute type, as one matmul.
  Node contract(Node lhs, Node rhs, const ops::Axes &loops) const;

private:
  Node loadStrided(Node operand, mlir::AffineMap map) const;
  /// Broadcasts a value so that it varies over `loops`.
  Node spread(Node value, const ops::Axes &loops) const;

  CoreGraph &graph;
  Shape sizes;
};

} // namespace rushlight::trace
