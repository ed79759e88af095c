/// Vector norms, and the distances that follow from them.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

static Tensor vectorNorm(const Tensor &self, double order, const std::optional<Axes> &dims,
                         bool keepDim, OptionalDType dtype) {
  DType result = dtype.value_or(self.getDType());
  require(!isIntegerOrBool(result), "expected a floating-point dtype, got {}", result);
  Tensor x = widenAs(self, result);
  x = order == 2 && isFloat(result) ? x : abs(x);
  Axes axes = getReducedAxes(self, dims);
  if (order < 0 || order == infinity)
    require(countElements(x, axes) > 0, "this norm needs elements, but {} has none to give", self);
  Tensor norm = order == infinity    ? reduce(Combiner::Max, x, axes, keepDim)
                : order == -infinity ? reduce(Combiner::Min, x, axes, keepDim)
                : order == 0         ? sum(x.to(DType::Bool).to(x.getDType()), axes, keepDim)
                                     : pow(sum(pow(x, order), axes, keepDim), 1 / order);
  return norm.to(getComponentType(result));
}

static Tensor normDims(const Tensor &self, std::optional<double> order, const Axes &dims,
                       bool keepDim) {
  return vectorNorm(self, order.value_or(2), dims, keepDim, std::nullopt);
}

static Tensor frobeniusNorm(const Tensor &self, const Axes &dims, bool keepDim) {
  require(dims.size() <= 2, "expected at most 2 dimensions, got {}", int64_t(dims.size()));
  return normDims(self, 2, dims, keepDim);
}

/// Shrinks each slice along `dim` whose norm exceeds `limit`.
static Tensor limitNorms(const Tensor &self, double order, int64_t dim, double limit) {
  require(order > 0 && limit >= 0, "expected a positive order, and a limit that is not negative");
  require(self.getRank() > 1, "expected at least 2 dimensions, got {}", self);
  Axes others = getAxisRange(self.getRank());
  std::erase(others, self.getAxis(dim));
  Tensor norms = normDims(widen(self), order, others, KeepDim);
  return self * where(norms > limit, limit / (norms + 1e-7), 1).to(self.getDType());
}

/// From each row of `lhs` to each row of `rhs`.
static Tensor crossDistances(const Tensor &lhs, const Tensor &rhs, double order) {
  requireSameDType(lhs, rhs);
  require(order >= 0, "the order of a distance must not be negative");
  require(lhs.getRank() >= 2 && rhs.getRank() >= 2 && eq(lhs.getSize(-1), rhs.getSize(-1)),
          "{} and {} do not hold rows of one length", lhs, rhs);
  Tensor differences = unsqueeze(widenFloat(lhs), -2) - unsqueeze(widenFloat(rhs), -3);
  if (order == infinity)
    return maximum(amax(abs(differences), differences.getAxes({-1})), 0).to(lhs.getDType());
  return normDims(differences, order, {-1}, DropDim).to(lhs.getDType());
}

/// The part of `crossDistances` above the diagonal, row by row.
static Tensor pairDistances(const Tensor &self, double order) {
  requireRank(self, 2, "the input");
  Tensor distances = crossDistances(self, self, order);
  SymInt rows = self.getSize(0), count = max(floorDiv(rows * (rows - 1), 2), 0);
  Tensor i = getIndexAlong({rows, rows}, 0), j = getIndexAlong({rows, rows}, 1);
  Tensor skipped = apply(MapKind::Div, {(i + 1) * (i + 2), Operand(2)});
  // The other pairs go to one spare place at the end.
  Tensor places = where(i < j, i * rows + j - skipped, count);
  return slice(
      scatter(Combiner::Replace, full({count + 1}, 0, self.getDType()), distances, {places}), 0, 0,
      count);
}

static Tensor distance(const Tensor &self, const Tensor &other, double order) {
  return normDims(self - other, order, {}, DropDim);
}

static Tensor cosineSimilarity(const Tensor &lhs, const Tensor &rhs, int64_t dim, double eps) {
  DType dtype = getPromotedType({lhs, rhs});
  require(eps >= 0, "eps must not be negative");
  std::vector<Tensor> units = broadcastAll({widenFloat(lhs.to(dtype)), widenFloat(rhs.to(dtype))});
  for (Tensor &unit : units)
    unit = unit / maximum(normDims(unit, 2, {dim}, KeepDim), eps);
  return sum(units[0] * units[1], units[0].getAxes({dim})).to(dtype);
}

/// Shortens the rows that the indices name, where their norm exceeds a limit.
static Tensor limitEmbeddings(const Tensor &self, const Tensor &indices, const Operand &limit,
                              double order) {
  requireRank(self, 2, "the weight");
  Tensor places = wrapIndices(flatten(indices), self.getSize(0), 0), rows = gather(self, {places});
  Tensor norms = normDims(rows, order, {1}, KeepDim).to(DType::F64);
  Tensor factors =
      where(norms > limit, limit / (norms + 1e-7), 1).to(getComputeType(self.getDType()));
  return scatter(Combiner::Replace, self, (widen(rows) * factors).to(self.getDType()), {places});
}

template <>
void ops::registerFamily<"Distance">(OpRegistry &ops) {
  ops.add("aten::linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool "
          "keepdim=False, *, ScalarType? dtype=None) -> Tensor",
          vectorNorm);
  ops.add("aten::frobenius_norm.dim(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
          frobeniusNorm);
  ops.add("aten::dist(Tensor self, Tensor other, Scalar p=2) -> Tensor", distance);
  ops.add("aten::renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor", limitNorms);
  ops.add(
      "aten::norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False) -> Tensor",
      normDims);
  ops.add("aten::norm.Scalar(Tensor self, Scalar p=2) -> Tensor",
          [](const Tensor &self, double order) { return normDims(self, order, {}, DropDim); });
  ops.add("aten::cdist(Tensor x1, Tensor x2, float p=2., int? compute_mode=None) -> Tensor",
          crossDistances);
  ops.add("aten::_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor",
          crossDistances);
  ops.add("aten::pdist(Tensor self, float p=2.) -> Tensor", pairDistances);
  ops.add("aten::_pdist_forward(Tensor self, float p=2.) -> Tensor", pairDistances);
  ops.add("aten::cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor",
          cosineSimilarity);
  ops.add("aten::embedding_renorm(Tensor self, Tensor indices, float max_norm, float norm_type) -> "
          "Tensor",
          limitEmbeddings);
}
