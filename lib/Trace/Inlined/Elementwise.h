/// Arithmetic on builtin values. Outside a kernel a scalar is a number or a tensor of rank 0. In a
/// kernel's body it is a tensor with an axis for each loop, of size 1 where it does not vary.
#pragma once

#include "Interpreter.h"

namespace rushlight::trace {

using Nodes = std::vector<Node>;

/// The DType that holds the elements of a builtin type. An i4 is held in the low half of an i8.
DType getStorageType(mlir::Type type);

/// A builtin scalar or tensor, in its storage type.
Node readBuiltin(Interpreter &interpreter, mlir::Value value);
Nodes readAll(Interpreter &interpreter, mlir::ValueRange values);

/// The value of a builtin attribute that `op` holds.
Value evaluateBuiltinConstant(Interpreter &interpreter, Operation *op, mlir::TypedAttr value);

/// Broadcasts tensors of one rank, or of rank 0, to their common sizes.
Nodes broadcastTogether(CoreGraph &graph, Nodes nodes);

/// Like `Graph::map`, but broadcasts, and computes half precision in f32 and rounds the result.
Node apply(CoreGraph &graph, MapKind kind, Nodes operands);

/// The combiner that does what an op of `arith` does, if there is one. `op` may be null.
std::optional<Combiner> getCombiner(Operation *op);
/// Combiners order integers as signed. If `op` does not, this flips their highest bit, which turns
/// either order into the other.
Node flipIfUnsigned(CoreGraph &graph, Operation *op, Node value);

Node makeInteger(CoreGraph &graph, SymInt value, DType dtype = DType::I64);
Node makeFloat(CoreGraph &graph, double value, DType dtype);

/// 0, 1, 2, ... along one of `rank` axes.
Node makeIota(CoreGraph &graph, SymInt count, size_t axis, size_t rank);

/// An index as an i64, which fails the call unless it lies below `size`.
Node guardIndex(CoreGraph &graph, Node index, SymInt size);

/// Reorders axes so that axis `from[i]` of the result is axis i of the input.
Node unpermute(CoreGraph &graph, Node input, const ops::Axes &from);

} // namespace rushlight::trace
