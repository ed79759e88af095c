/// The rest of the primitives, as functions on tensors.
#pragma once

#include "rushlight/Ops/Tensor.h"

namespace rushlight::ops {

Tensor full(const Shape &sizes, const Operand &value, DType dtype);
Tensor iota(SymInt count);
/// Each element's index along `axis`, in a shape that broadcasts to `sizes`.
Tensor getIndexAlong(const Shape &sizes, int64_t axis);
/// Joins tensors of one dtype and rank.
Tensor concatenate(const std::vector<Tensor> &tensors, int64_t axis);
/// Surrounds the tensor with `fill`, by counts for each axis that are not negative.
Tensor pad(const Tensor &tensor, const Shape &before, const Shape &after, const Operand &fill);
/// The least value of a real dtype, which for floats is minus infinity.
Tensor getLowest(DType dtype);

/// Integer indices as i64, guarded to lie within `size`. `dim` is for the message.
Tensor checkIndices(const Tensor &indices, SymInt size, int64_t dim);
/// The same where negative indices count from the end.
Tensor wrapIndices(const Tensor &indices, SymInt size, int64_t dim);
/// Indexes the leading axes with checked indices, which broadcast together.
Tensor gather(const Tensor &input, const std::vector<Tensor> &indices);
/// `update` broadcasts to what `gather` would give.
Tensor scatter(Combiner combiner, const Tensor &target, const Tensor &update,
               const std::vector<Tensor> &indices);

/// The indices of the first `count` elements along the last axis, once it is sorted stably.
Tensor argsort(const Tensor &input, bool isDescending, SymInt count);
/// For each axis, the indices of the elements that are not zero. Their count is a new symbol.
std::vector<Tensor> findNonzero(const Tensor &input);
/// A symbol for the one integer in a tensor. The call fails if that lies outside `range`.
SymInt readInteger(const Tensor &tensor, Range range = anyInteger);

enum KeepsDims : bool { DropDim, KeepDim };

/// The axes that a reduction's dims name. None, or an empty list of them, means all.
Axes getReducedAxes(const Tensor &self, const std::optional<Axes> &dims);

/// Reductions over ascending axes, which may be none. They accumulate half precision in f32 and
/// return the dtype that they are given.
Tensor reduce(Combiner combiner, const Tensor &input, const Axes &axes, bool keepDim = DropDim);
Tensor sum(const Tensor &input, const Axes &axes, bool keepDim = DropDim);
Tensor mean(const Tensor &input, const Axes &axes, bool keepDim = DropDim);
Tensor amax(const Tensor &input, const Axes &axes, bool keepDim = DropDim);
SymInt countElements(const Tensor &input, const Axes &axes);
/// Each element combined with all before it along an axis.
Tensor scan(Combiner combiner, const Tensor &input, int64_t axis);

/// The steps of a softmax over widened values, whose reductions keep their axes.
struct Softmax {
  Softmax(const Tensor &input, const Axes &axes);

  Tensor getProbabilities() const;
  /// Rows that hold only minus infinity give 0 in place of NaN.
  Tensor getSafeProbabilities() const;
  Tensor getLogProbabilities() const;

  Tensor max, shifted, exponentials, total;
};

/// [batch..., m, k] by [batch..., k, n], whose batch axes broadcast. The result is left in the
/// compute type.
Tensor multiplyMatrices(const Tensor &lhs, const Tensor &rhs);

/// New random floats in [0, 1), of the compute type of `dtype`, that `dtype` holds exactly.
Tensor drawUniform(const Shape &sizes, DType dtype);
/// New random bools, each of which is true with `probability`.
Tensor drawBools(const Shape &sizes, const Operand &probability);
/// 64 new random bits for each element.
Tensor drawBits(const Shape &sizes);
/// Zeroes elements with probability `p`, and scales the rest up. Also gives the mask of those.
std::tuple<Tensor, Tensor> dropElements(const Tensor &input, double p, const Shape &maskSizes);

} // namespace rushlight::ops
