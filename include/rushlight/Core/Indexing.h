/// Views as arithmetic on indices.
#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// One expression for each axis of a tensor.
using Indices = std::vector<SymInt>;

/// The names of loop variables start with a dot, which keeps them apart from the program's symbols.
bool isLoopVariable(SymInt symbol);

/// The element's position in row-major order.
SymInt linearize(llvm::ArrayRef<SymInt> indices, llvm::ArrayRef<SymInt> sizes);

/// The indices, in a tensor of sizes `to`, of the element with the same position.
Indices reshapeIndices(const Indices &indices, llvm::ArrayRef<SymInt> from,
                       llvm::ArrayRef<SymInt> to);

Indices sliceIndices(const Indices &indices, llvm::ArrayRef<SymInt> starts,
                     llvm::ArrayRef<SymInt> steps);

/// Whether the position of this element has become too intricate to follow through a further view.
/// Each transpose of a reshape may double its divisions, and multiply its coefficients until they
/// overflow.
bool isTangled(const Indices &indices, llvm::ArrayRef<SymInt> sizes);

/// The element of its operand that a view has at `indices`.
Indices getViewedIndices(mlir::Operation *view, const Indices &indices);

/// Where the element at `indices` of a value of `sizes` ends up after `views`, which lose none.
/// Nothing if the indices become tangled on the way.
std::optional<Indices> followViews(Indices indices, llvm::ArrayRef<SymInt> sizes,
                                   llvm::ArrayRef<mlir::Operation *> views);

/// An element of a value that is not a view, or else of one where the indices are tangled.
struct Element {
  mlir::Value source;
  SymInt position;
  bool operator==(const Element &) const = default;
};
Element findElement(mlir::Value value, Indices indices);

/// The elements that a reduction combines for `indices`, as `variables` run over those of its axes
/// that are longer than 1.
Indices getReducedIndices(ReduceOp op, const Indices &indices, llvm::ArrayRef<SymInt> variables);

/// The sizes of the axes that a reduction combines, without those of 1.
Shape getReducedExtents(ReduceOp op);

} // namespace rushlight::core
