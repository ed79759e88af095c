/// Views, broadcasting and layouts. Every `dim` may be negative, and is checked.
#pragma once

#include "rushlight/Ops/Tensor.h"

namespace rushlight::ops {

/// 0, 1, ... or `first`, `first + 1`, ... up to `end`.
Axes getAxisRange(int64_t end);
Axes getAxisRange(int64_t first, int64_t end);
/// `sizes[first:end]`.
Shape getSizeRange(const Tensor &tensor, int64_t first, int64_t end);
Shape concat(Shape lhs, const Shape &rhs);
Shape withSize(Shape sizes, int64_t axis, SymInt size);

/// The caller has made sure that the count of elements stays the same.
Tensor reshape(const Tensor &tensor, const Shape &sizes);
Tensor flatten(const Tensor &tensor);
/// Gives a tensor of rank 0 one axis, for ops that accept a dim of it.
Tensor atLeast1D(const Tensor &tensor);
Tensor unsqueeze(const Tensor &tensor, int64_t dim);
/// Drops ascending axes, which have size 1.
Tensor squeeze(const Tensor &tensor, const Axes &axes);

Tensor permute(const Tensor &tensor, const Axes &order);
Axes invertPermutation(const Axes &order);
Tensor transpose(const Tensor &tensor, int64_t dim0, int64_t dim1);
Tensor moveAxis(const Tensor &tensor, int64_t from, int64_t to);

/// The caller has made sure that the elements lie within the tensor.
Tensor slice(const Tensor &tensor, int64_t dim, SymInt start, SymInt length, SymInt step = 1);
/// Python's `tensor[start:end:step]` and `tensor[index]` along `dim`.
Tensor sliceRange(const Tensor &tensor, int64_t dim, std::optional<SymInt> start,
                  std::optional<SymInt> end, SymInt step);
Tensor select(const Tensor &tensor, int64_t dim, SymInt index);
Tensor diagonal(const Tensor &tensor, SymInt offset, int64_t dim1, int64_t dim2);
/// Sliding windows along `dim`, each of which lies along a new last axis.
Tensor unfold(const Tensor &tensor, int64_t dim, SymInt window, SymInt step);
Tensor bitcast(const Tensor &tensor, DType dtype, const Shape &sizes, Layout layout);
/// PyTorch's `as_strided`: `layout` counts in the whole storage.
Tensor asStrided(const Tensor &tensor, const Shape &sizes, const Layout &layout);

/// Requires that the tensor has `sizes`, and spells its own the same way, as primitives need.
Tensor matchSizes(const Tensor &tensor, const Shape &sizes, std::string_view name);
Tensor broadcastTo(const Tensor &tensor, const Shape &sizes);
Shape broadcastSizes(const Shape &lhs, const Shape &rhs);
std::vector<Tensor> broadcastAll(std::vector<Tensor> tensors);

/// Whether the tensor's value is a view of one whose axis 1 comes last, as convolutions leave
/// theirs. This is about memory in the compiled program, and not about PyTorch's strides.
bool isStoredChannelsLast(const Tensor &tensor);
/// Whether it is stored so, and is no mere batch of matrices. Copies of it then keep that order.
bool isChannelsLastImage(const Tensor &tensor);
/// Records an elementwise primitive. If an operand is an image that is stored with its channels
/// last, so is the result, which spares the next convolution a transposition.
Node recordElementwise(std::vector<Node> inputs,
                       const std::function<Node(const std::vector<Node> &)> &record);

enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3D };

/// The axes from the greatest stride to the least. The first layout that orders two decides.
Axes getAxisOrder(const Shape &sizes, const std::vector<Shape> &strides);
/// The strides that leave no gaps, with the axes in `order` from outermost to innermost.
Shape getDenseStrides(const Shape &sizes, const Axes &order);
/// The strides that a copy of the tensor gets.
Shape getStridesOfCopy(const Tensor &tensor, MemoryFormat format);
bool isContiguous(const Tensor &tensor, MemoryFormat format = MemoryFormat::Contiguous);
/// The strides of the reshaped tensor, or nothing where PyTorch would have to copy it.
std::optional<Shape> getReshapedStrides(const Tensor &tensor, const Shape &sizes);

} // namespace rushlight::ops
