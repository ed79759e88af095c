/// Factorizations and solves go by blocks. Only a narrow panel is worked on a column at a time, and
/// the rest of the arithmetic is matmuls.
#pragma once

#include "rushlight/Ops/Loops.h"

namespace rushlight::ops {

/// Neighbouring rows or columns.
struct Span {
  static Span between(SymInt first, SymInt end) { return {first, max(end - first, 0)}; }
  SymInt getEnd() const { return first + count; }

  SymInt first, count;
};

enum class Direction : bool { Forward, Backward };

using BlockStep = std::function<Tensors(Span block, const Tensors &carried)>;

/// Whether that is known at compile time.
bool fitsOneBlock(SymInt count);
/// Runs `step` for each block of the indices up to `count`. One block alone needs no loop.
Tensors runInBlocks(SymInt count, const Tensors &initial, const BlockStep &step,
                    Direction direction = Direction::Forward);

Tensor getSpan(const Tensor &tensor, int64_t dim, Span span);
Tensor getBlock(const Tensor &matrices, Span rows, Span columns);
/// The matrices with `block` at a row and a column. Like `withRow`, it can happen in place.
Tensor withBlock(const Tensor &matrices, SymInt row, SymInt column, const Tensor &block);
/// `minuend - lhs * rhs`, for matrices.
Tensor subtractProduct(const Tensor &minuend, const Tensor &lhs, const Tensor &rhs);

} // namespace rushlight::ops
