/// Triangular systems, and Cholesky's factorization.
#include "Matrices.h"
#include "MatrixBlocks.h"

using namespace rushlight;
using namespace rushlight::ops;

/// The sum of the rows in a span, each times its weight.
static Tensor combineRows(const Tensor &rows, const Tensor &weights, Span span) {
  return sum(getSpan(rows, -2, span) * unsqueeze(getSpan(weights, -1, span), -1),
             rows.getAxes({-2}));
}

/// The unknowns that substitution has found when it comes to `own`.
static Span getSolved(Span own, SymInt size, Triangle triangle) {
  return triangle == Triangle::Lower ? Span{0, own.first} : Span::between(own.getEnd(), size);
}

/// Solves a row at a time.
static Tensor substitute(const Tensor &a, const Tensor &b, Triangle triangle, Diagonal diagonal) {
  SymInt size = a.getSize(-1);
  return runLoop(size, {b}, [&](SymInt trip, const Tensors &carried) -> Tensors {
    const Tensor &x = carried[0];
    SymInt k = triangle == Triangle::Lower ? trip : size - 1 - trip;
    Tensor weights = getRow(a, k, -2);
    Tensor row = getRow(x, k, -2) - combineRows(x, weights, getSolved({k, 1}, size, triangle));
    return {withRow(x, k, diagonal == Diagonal::Unit ? row : row / slice(weights, -1, k, 1), -2)};
  })[0];
}

Tensor ops::solveTriangular(const Tensor &a, const Tensor &b, Triangle triangle,
                            Diagonal diagonal) {
  SymInt size = a.getSize(-1);
  require(eq(b.getSize(-2), size), "the right-hand sides {} do not fit the matrices {}",
          b.getSizes(), a.getSizes());
  Tensor sides =
      broadcastBatch(slice(b, -2, 0, size), broadcastSizes(getBatchSizes(a), getBatchSizes(b)));
  auto step = [&](Span own, const Tensors &carried) -> Tensors {
    const Tensor &x = carried[0];
    Span solved = getSolved(own, size, triangle);
    Tensor rest =
        subtractProduct(getSpan(x, -2, own), getBlock(a, own, solved), getSpan(x, -2, solved));
    return {
        withBlock(x, own.first, 0, substitute(getBlock(a, own, own), rest, triangle, diagonal))};
  };
  return runInBlocks(size, {sides}, step,
                     triangle == Triangle::Lower ? Direction::Forward : Direction::Backward)[0];
}

static Tensor solveTriangularOp(const Tensor &self, const Tensor &sides, bool isUpper, bool isLeft,
                                bool isUnit) {
  requireSameDType(self, sides);
  auto orient = [&](const Tensor &x) { return isLeft ? x : transposeMatrices(x); };
  Tensor x = solveTriangular(orient(widenSquareMatrices(self)), orient(widenMatrices(sides)),
                             Triangle(isUpper == isLeft), Diagonal(isUnit));
  return toColumnMajor(orient(x), self.getDType());
}

static TensorPair solveAndCopy(const Tensor &sides, const Tensor &matrices, bool isUpper,
                               bool isTransposed, bool isUnit) {
  Tensor x = solveTriangularOp(isTransposed ? transposeMatrices(matrices) : matrices, sides,
                               isUpper != isTransposed, true, isUnit);
  return {x, toColumnMajor(broadcastBatch(matrices, getBatchSizes(x)), x.getDType())};
}

static void requirePositiveDefinite(const Tensor &info) {
  requireNoFault(info, "the matrix is not positive-definite: its leading minor of order {} is not");
}

/// The first rows of Cholesky's U, from those of A. A pivot that is not positive stays as it is.
static Tensor factorizeRows(const Tensor &a) {
  return runLoop(a.getSize(-2), {a}, [&](SymInt k, const Tensors &carried) -> Tensors {
    const Tensor &u = carried[0];
    Tensor row = getRow(u, k, -2) - combineRows(u, conjugate(getRow(u, k, -1)), {0, k});
    Tensor pivot = getParts(slice(row, -1, k, 1)).real, root = where(pivot > 0, sqrt(pivot), pivot);
    return {withRow(u, k, where(getColumnIndices(u) > k, row / root, root), -2)};
  })[0];
}

/// The U of `A = U^H U`, from the upper triangle of A.
static Tensor factorizeCholesky(const Tensor &a) {
  SymInt size = a.getSize(-1);
  auto step = [&](Span own, const Tensors &carried) -> Tensors {
    const Tensor &u = carried[0];
    Span done{0, own.first}, right = Span::between(own.first, size);
    Tensor rest = subtractProduct(getBlock(u, own, right), getAdjoint(getBlock(u, done, own)),
                                  getBlock(u, done, right));
    return {withBlock(u, own.first, own.first, factorizeRows(rest))};
  };
  return keepUpperTriangle(runInBlocks(size, {a}, step)[0]);
}

static TensorPair choleskyWithInfo(const Tensor &self, bool isUpper, bool checksErrors) {
  Tensor a = widenSquareMatrices(self), u = factorizeCholesky(isUpper ? a : getAdjoint(a));
  Tensor info = findFirstFault(~(getParts(getDiagonal(u)).real > 0));
  if (checksErrors)
    requirePositiveDefinite(info);
  return {toColumnMajor(isUpper ? u : getAdjoint(u), self.getDType()), info};
}

static Tensor solveWithFactor(const Tensor &factor, bool isUpper, const Tensor &sides) {
  Tensor lower = isUpper ? getAdjoint(factor) : factor;
  return solveTriangular(getAdjoint(lower), solveTriangular(lower, sides, Triangle::Lower),
                         Triangle::Upper);
}

static Tensor choleskySolve(const Tensor &sides, const Tensor &factor, bool isUpper) {
  requireSameDType(sides, factor);
  return toColumnMajor(solveWithFactor(widenSquareMatrices(factor), isUpper, widenMatrices(sides)),
                       sides.getDType());
}

static Tensor choleskyInverse(const Tensor &self, bool isUpper) {
  Tensor factor = widenSquareMatrices(self);
  requireNonsingular(findFirstFault(equal(getDiagonal(factor), 0)));
  SymInt size = factor.getSize(-1);
  return toColumnMajor(solveWithFactor(factor, isUpper, getIdentity(factor, size, size)),
                       self.getDType());
}

static std::tuple<> checkErrors(const Tensor &info, const std::string &caller, bool /*isMatrix*/) {
  if (caller.find("cholesky") != std::string::npos)
    requirePositiveDefinite(info);
  else
    requireNonsingular(info);
  return {};
}

template <>
void ops::registerFamily<"Triangular">(OpRegistry &ops) {
  ops.add(
      "aten::linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool "
      "unitriangular=False) -> Tensor",
      solveTriangularOp);
  ops.add(
      "aten::triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, bool "
      "unitriangular=False) -> (Tensor solution, Tensor cloned_coefficient)",
      solveAndCopy);
  ops.add("aten::linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) -> "
          "(Tensor L, Tensor info)",
          choleskyWithInfo);
  ops.add("aten::linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor",
          [](const Tensor &self, bool isUpper) {
            return std::get<0>(choleskyWithInfo(self, isUpper, true));
          });
  ops.add("aten::cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor",
          choleskySolve);
  ops.add("aten::cholesky_inverse(Tensor self, bool upper=False) -> Tensor", choleskyInverse);
  ops.add("aten::_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix) -> ()",
          checkErrors);
}
