/// Matrix products. Each accumulates in the compute type, adds any bias there, and rounds once.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

/// `torch.matmul`, left in the compute type.
static Tensor multiply(const Tensor &lhs, const Tensor &rhs) {
  requireSameDType(lhs, rhs);
  require(lhs.getRank() > 0 && rhs.getRank() > 0, "{} and {} cannot be multiplied as matrices", lhs,
          rhs);
  if (rhs.getRank() == 1)
    return select(multiply(lhs, unsqueeze(rhs, 1)), -1, 0);
  if (lhs.getRank() == 1)
    return select(multiply(unsqueeze(lhs, 0), rhs), -2, 0);
  if (rhs.getRank() > 2)
    return multiplyMatrices(lhs, rhs);
  // One tall product uses the right operand better than a batch of short ones.
  Shape rows = getSizeRange(lhs, 0, lhs.getRank() - 1);
  Tensor result = multiplyMatrices(reshape(lhs, {product(rows), lhs.getSize(-1)}), rhs);
  return reshape(result, concat(rows, {rhs.getSize(1)}));
}

static Tensor matmul(const Tensor &self, const Tensor &other) {
  return multiply(self, other).to(self.getDType());
}

/// The product of operands whose ranks are fixed and which do not broadcast.
template <int LeftRank, int RightRank>
static Tensor multiplyExactly(const Tensor &lhs, const Tensor &rhs) {
  requireRank(lhs, LeftRank, "the left operand");
  requireRank(rhs, RightRank, "the right operand");
  if (LeftRank < 3)
    return multiply(lhs, rhs);
  return multiply(
      lhs, matchSizes(rhs, withSize(rhs.getSizes(), 0, lhs.getSize(0)), "the right operand"));
}

template <int LeftRank, int RightRank>
static Tensor plainProduct(const Tensor &lhs, const Tensor &rhs) {
  return multiplyExactly<LeftRank, RightRank>(lhs, rhs).to(lhs.getDType());
}

template <int LeftRank, int RightRank>
static Tensor addProduct(const Tensor &self, const Tensor &lhs, const Tensor &rhs,
                         const Operand &beta, const Operand &alpha) {
  requireSameDType(self, lhs);
  Tensor result = scale(multiplyExactly<LeftRank, RightRank>(lhs, rhs), alpha);
  Tensor bias = broadcastTo(scale(widen(self), beta), result.getSizes());
  // A beta of 0 ignores the bias, even where it is NaN.
  if (!beta.getKnownFloat())
    bias = where(equal(beta, 0), 0, bias);
  return (beta.getKnownFloat() == 0 ? result : result + bias).to(self.getDType());
}

static Tensor linear(const Tensor &input, const Tensor &weight, const OptionalTensor &bias) {
  require(weight.getRank() <= 2, "expected the weight to be a matrix, got {}", weight);
  Tensor result = multiply(input, transpose(weight, 0, -1));
  if (bias) {
    requireSameDType(input, *bias);
    result = result + broadcastTo(widen(*bias), result.getSizes());
  }
  return result.to(input.getDType());
}

static Tensor outer(const Tensor &self, const Tensor &other) {
  requireRank(self, 1, "the left operand");
  requireRank(other, 1, "the right operand");
  return unsqueeze(self, 1) * other;
}

void ops::registerMatmulOps(OpRegistry &ops) {
  ops.add("aten::matmul(Tensor self, Tensor other) -> Tensor", matmul);
  ops.add("aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", linear);
  ops.add("aten::dot(Tensor self, Tensor tensor) -> Tensor", plainProduct<1, 1>);
  ops.add("aten::mv(Tensor self, Tensor vec) -> Tensor", plainProduct<2, 1>);
  ops.add("aten::mm(Tensor self, Tensor mat2) -> Tensor", plainProduct<2, 2>);
  ops.add("aten::bmm(Tensor self, Tensor mat2) -> Tensor", plainProduct<3, 3>);
  ops.add("aten::addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1) -> "
          "Tensor",
          addProduct<2, 1>);
  ops.add("aten::addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> "
          "Tensor",
          addProduct<2, 2>);
  ops.add("aten::baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar "
          "alpha=1) -> Tensor",
          addProduct<3, 3>);
  ops.add("aten::outer(Tensor self, Tensor vec2) -> Tensor", outer);
}
