/// What the ops of `tensor` and `flow.tensor` share.
#pragma once

#include "Elementwise.h"

#include <mlir/Interfaces/ViewLikeInterface.h>

namespace rushlight::trace {

/// A strided box in a tensor. A start may depend on data; sizes and steps may not.
struct Slice {
  Values starts;
  Shape sizes, steps;

  /// The one element at `indices`.
  static Slice at(Values indices);
};

Slice getSlice(Interpreter &interpreter, mlir::OffsetSizeAndStrideOpInterface op);

/// These check that the slice lies within the tensor. `update` need only have as many elements.
Node readSlice(CoreGraph &graph, Node input, const Slice &slice);
Node writeSlice(CoreGraph &graph, Node target, Node update, const Slice &slice);

/// What a gather or a scatter takes, to reach a slice on each of `trips`. Each start is a scalar,
/// or has an element for each trip. The result of that gather is [trips, sizes...].
Nodes locateSlices(CoreGraph &graph, Node whole, const Slice &slice, SymInt trips);

/// The element at `indices`, which in a kernel's body may vary over its loops.
Value readElement(Interpreter &interpreter, mlir::Value tensor, mlir::ValueRange indices);

/// A builtin integer as an expression, which reads it when the program runs if it must.
SymInt toSymbolic(const Value &value);

/// Values that serve as sizes, checked not to be negative.
Shape readSizes(Interpreter &interpreter, mlir::ValueRange values);
Shape readMixedSizes(Interpreter &interpreter, llvm::ArrayRef<mlir::OpFoldResult> items);
/// The sizes of a ranked type, with one of `dynamicSizes` for each `?`.
Shape readSizes(Interpreter &interpreter, mlir::Type type, mlir::ValueRange dynamicSizes);

/// Checks that the number of elements stays the same.
Node reshapeChecked(CoreGraph &graph, Node input, const Shape &sizes);

/// A tensor whose elements the program may not rely on.
Node makeEmpty(CoreGraph &graph, mlir::Type type, const Shape &sizes);

/// The same tensor under a builtin or Torch type: checks the rank and the static sizes, and gives
/// integers the type's sign.
Tensor castTensor(CoreGraph &graph, const Tensor &tensor, mlir::Type type);

} // namespace rushlight::trace
