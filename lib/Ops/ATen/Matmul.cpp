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

static Tensor addBatchedProducts(const Tensor &self, const Tensor &lhs, const Tensor &rhs,
                                 const Operand &beta, const Operand &alpha) {
  requireRank(lhs, 3, "the left operand");
  Shape sizes{lhs.getSize(0), lhs.getSize(2), rhs.getSize(-1)};
  Tensor right =
      reshape(matchSizes(rhs, sizes, "the right operand"), {sizes[0] * sizes[1], sizes[2]});
  return addProduct<2, 2>(self,
                          reshape(transpose(lhs, 0, 1), {lhs.getSize(1), sizes[0] * sizes[1]}),
                          right, beta, alpha);
}

static Tensor multiplyBytes(const Tensor &self, const Tensor &other) {
  require((self.getDType() == DType::I8 || self.getDType() == DType::U8) &&
              other.getDType() == DType::I8,
          "expected a left operand of dtype i8 or u8 and a right one of i8, got {} and {}", self,
          other);
  return plainProduct<2, 2>(self.to(DType::I32), other.to(DType::I32));
}

static Tensor tensordot(const Tensor &self, const Tensor &other, const Axes &ownDims,
                        const Axes &otherDims) {
  require(ownDims.size() == otherDims.size(),
          "expected as many dimensions of one operand as of the other");
  Shape kept;
  // The other axes, and then the contracted ones.
  auto arrange = [&](const Tensor &tensor, const Axes &dims) {
    Axes contracted = tensor.getAxes(dims), order;
    for (int64_t axis = 0; axis < tensor.getRank(); ++axis)
      if (!std::ranges::count(contracted, axis)) {
        order.push_back(axis);
        kept.push_back(tensor.getSize(axis));
      }
    for (int64_t dim : dims)
      order.push_back(tensor.getAxis(dim));
    return permute(tensor, order);
  };
  Tensor left = arrange(self, ownDims), right = arrange(other, otherDims);
  int64_t count = ownDims.size();
  Shape rows = getSizeRange(left, 0, left.getRank() - count),
        columns = getSizeRange(right, 0, right.getRank() - count);
  Shape depth = broadcastSizes(getSizeRange(left, rows.size(), left.getRank()),
                               getSizeRange(right, columns.size(), right.getRank()));
  auto toMatrix = [&](const Tensor &tensor, const Shape &own) {
    return reshape(broadcastTo(tensor, concat(own, depth)), {product(own), product(depth)});
  };
  return reshape(matmul(toMatrix(left, rows), transpose(toMatrix(right, columns), 0, 1)), kept);
}

static Tensor cross(const Tensor &self, const Tensor &other, int64_t dim) {
  requireSameDType(self, other);
  requireRank(other, self.getRank(), "the right operand");
  require(eq(self.getSize(dim), 3) && eq(other.getSize(dim), 3),
          "dimension {} of {} and {} must have size 3", dim, self, other);
  auto term = [&](int first, int second) {
    return widen(slice(self, dim, first, 1)) * widen(slice(other, dim, second, 1));
  };
  return concatenate({term(1, 2) - term(2, 1), term(2, 0) - term(0, 2), term(0, 1) - term(1, 0)},
                     self.getAxis(dim))
      .to(self.getDType());
}

namespace {
/// Runs of neighbouring rows, each of which ends at one of the offsets. Rows after the last offset
/// belong to no group.
class RowGroups {
public:
  RowGroups(const Tensor &offsets, SymInt rows) {
    requireRank(offsets, 1, "the offsets");
    require(offsets.getDType() == DType::I32 || offsets.getDType() == DType::I64,
            "expected offsets of dtype i32 or i64, got {}", offsets);
    count = offsets.getSize(0);
    require(count > 0, "expected at least one group");
    Tensor given = offsets.to(DType::I64);
    Tensor ends = guard(
        given, (given >= slice(pad(given, {1}, {0}, 0), 0, 0, count)) & (given <= rows),
        makeMessage("the offsets must not decrease, and must lie from 0 to {}, got {}", rows));
    // A running maximum, from which the compiler can tell that the rows are in order.
    Tensor firstRows = scatter(Combiner::Max, full({rows + 1}, 0, DType::I64), iota(count - 1) + 1,
                               {slice(ends, 0, 0, count - 1)});
    groups = scan(Combiner::Max, slice(firstRows, 0, 0, rows), 0);
    isInGroup = unsqueeze(iota(rows) < select(ends, 0, -1), 1);
  }

  /// Each row of `lhs` times the matrix of its group.
  Tensor multiply(const Tensor &lhs, const Tensor &matrices) const {
    require(eq(matrices.getSize(0), count), "expected an offset for each of {} matrices, got {}",
            matrices.getSize(0), count);
    Tensor rows = matchSizes(lhs, {lhs.getSize(0), matrices.getSize(1)}, "the rows");
    Tensor products = multiplyMatrices(unsqueeze(rows, 1), gather(matrices, {groups}));
    return clearRest(squeeze(products, {1}).to(lhs.getDType()));
  }

  /// For each group, the transpose of its rows of `lhs` times its rows of `rhs`.
  Tensor contract(const Tensor &lhs, const Tensor &rhs) const {
    Tensor other = matchSizes(rhs, {lhs.getSize(0), rhs.getSize(1)}, "the right operand");
    Tensor products =
        multiplyMatrices(unsqueeze(clearRest(lhs), 2), unsqueeze(clearRest(other), 1));
    Tensor zeros = full(withSize(products.getSizes(), 0, count), 0, products.getDType());
    return scatter(Combiner::Sum, zeros, products, {groups}).to(lhs.getDType());
  }

private:
  Tensor clearRest(const Tensor &matrix) const { return where(isInGroup, matrix, 0); }

  SymInt count;
  /// For each row. One that is in no group counts as in the last.
  Tensor groups, isInGroup;
};
} // namespace

static Tensor multiplyGroups(const Tensor &self, const Tensor &other, const OptionalTensor &offsets,
                             const OptionalTensor &bias, OptionalDType dtype) {
  requireFloat(self);
  requireSameDType(self, other);
  for (const Tensor &operand : {self, other})
    require(operand.getRank() == 2 || operand.getRank() == 3,
            "expected operands of rank 2 or 3, got {}", operand);
  require(!bias, "a bias is not supported");
  require(dtype.value_or(self.getDType()) == self.getDType(),
          "the result must have the dtype of the operands");
  require(offsets.has_value() == (self.getRank() == 2 || other.getRank() == 2),
          "expected offsets if, and only if, an operand has rank 2");
  if (!offsets)
    return plainProduct<3, 3>(self, other);
  if (offsets->getSizes() == Shape{0}) {
    require(self.getRank() == 2 || eq(self.getSize(0), 0), "expected an offset for each matrix");
    require(other.getRank() == 2 || eq(other.getSize(0), 0), "expected an offset for each matrix");
    Shape sizes = {self.getSize(-2), other.getSize(-1)};
    return full(self.getRank() == other.getRank() ? concat({0}, sizes) : sizes, 0, self.getDType());
  }
  if (other.getRank() == 3)
    return RowGroups(*offsets, self.getSize(0)).multiply(self, other);
  if (self.getRank() == 2)
    return RowGroups(*offsets, self.getSize(1)).contract(transpose(self, 0, 1), other);
  RowGroups columns(*offsets, other.getSize(1));
  return transpose(columns.multiply(transpose(other, 0, 1), transpose(self, 1, 2)), 0, 1).copy();
}

/// What `transformers` calls under `torch.compile`, for any dtype but bf16.
static Tensor multiplyByExperts(const Tensor &input, const Tensor &weight, const Tensor &offsets) {
  requireRank(input, 2, "the input");
  requireRank(weight, 3, "the weight");
  return multiplyGroups(input, weight, offsets, std::nullopt, std::nullopt);
}

static TensorPair multiplyByExpertsBackward(const Tensor &input, const Tensor &weight,
                                            const Tensor &offsets, const Tensor &grad) {
  requireRank(input, 2, "the input");
  requireRank(weight, 3, "the weight");
  return {multiplyByExperts(grad, transpose(weight, 1, 2), offsets),
          multiplyGroups(transpose(input, 0, 1), grad, offsets, std::nullopt, std::nullopt)};
}

template <>
void ops::registerFamily<"Matmul">(OpRegistry &ops) {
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
  ops.add("aten::addbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar "
          "alpha=1) -> Tensor",
          addBatchedProducts);
  ops.add("aten::_int_mm(Tensor self, Tensor mat2) -> Tensor", multiplyBytes);
  ops.add("aten::tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor",
          tensordot);
  ops.add("aten::linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor", cross);
  ops.add("aten::_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, "
          "ScalarType? out_dtype=None) -> Tensor",
          multiplyGroups);
  ops.add("transformers::grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs) -> Tensor",
          multiplyByExperts);
  ops.add("transformers::grouped_mm_fallback_backward(Tensor input, Tensor weight, Tensor offs, "
          "Tensor grad_output) -> (Tensor, Tensor)",
          multiplyByExpertsBackward);
}
