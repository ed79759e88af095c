/// The QR factorization by Householder's reflections. Its signs are LAPACK's.
#include "Matrices.h"
#include "MatrixBlocks.h"

using namespace rushlight;
using namespace rushlight::ops;

/// `(I - factor * v * v^H) * matrices`.
static Tensor applyReflection(const Tensor &matrices, const Tensor &v, const Tensor &factor) {
  return matrices - v * (factor * sum(conjugate(v) * matrices, matrices.getAxes({-2}), KeepDim));
}

/// The reflections' vectors, from the columns in which they lie. The first begins in row `k`.
static Tensor completeVectors(const Tensor &columns, SymInt k) {
  Tensor i = getRowIndices(columns), start = getColumnIndices(columns) + k;
  return where(i > start, columns, equal(i, start).to(columns.getDType()));
}

/// A column at a time, which rewrites all of the matrices. The loop carries their transposes, so
/// that a column is contiguous.
static Reflectors factorizePanel(const Tensor &matrices, SymInt steps) {
  auto step = [&](SymInt k, const Tensors &carried) -> Tensors {
    Tensor a = transposeMatrices(carried[0]);
    Tensor i = getRowIndices(a), j = getColumnIndices(a), column = slice(a, -1, k, 1);
    Tensor head = slice(column, -2, k, 1), tail = where(i > k, column, 0), scale = getScale(tail);
    Tensor rest = scale * sqrt(sum(squareMagnitude(tail / scale), a.getAxes({-2}), KeepDim));
    auto [real, imag] = getParts(head);
    Tensor isDone = equal(rest, 0) & equal(imag, 0);
    Tensor image = where(isDone, real, -copySign(hypotenuse(abs(head), rest), real));
    Tensor factor = where(isDone, 0, (image - head) / image);
    Tensor v = completeVectors(where(isDone, tail, tail / (head - image)), k);
    Tensor reflected = where((i >= k) & (j > k), applyReflection(a, v, conjugate(factor)), a);
    return {transposeMatrices(where((i >= k) & equal(j, k), where(i > k, v, image), reflected)),
            where(equal(iota(steps), k), factor, carried[1])};
  };
  Tensor zeros = full(concat(getBatchSizes(matrices), {1, steps}), 0, matrices.getDType());
  Tensors last = runLoop(steps, {transposeMatrices(matrices), zeros}, step);
  return {transposeMatrices(last[0]), getRow(last[1], 0, -2)};
}

/// Applies a few reflections at once. The multiple of its vector that each subtracts depends on
/// those of the reflections before it, which makes a triangular system.
static Tensor applyPanel(const Reflectors &panel, const Tensor &matrices, bool isAdjoint) {
  Tensor v = completeVectors(panel.vectors, 0);
  Tensor factors = unsqueeze(isAdjoint ? conjugate(panel.factors) : panel.factors, -1);
  auto project = [&](const Tensor &x) { return factors * multiplyMatrices(getAdjoint(v), x); };
  Tensor multiples = solveTriangular(project(v), project(matrices),
                                     isAdjoint ? Triangle::Lower : Triangle::Upper, Diagonal::Unit);
  return subtractProduct(matrices, v, multiples);
}

Reflectors Reflectors::factorize(const Tensor &matrices) {
  SymInt rows = matrices.getSize(-2), columns = matrices.getSize(-1), steps = min(rows, columns);
  if (fitsOneBlock(steps))
    return factorizePanel(matrices, steps);
  auto step = [&](Span own, const Tensors &carried) -> Tensors {
    Span below = Span::between(own.first, rows), right = Span::between(own.getEnd(), columns);
    Reflectors panel = factorizePanel(getBlock(carried[0], below, own), own.count);
    Tensor a = withBlock(carried[0], own.first, own.first, panel.vectors), all = carried[1].copy();
    getSpan(all, -1, own).write(panel.factors);
    return {
        withBlock(a, own.first, right.first, applyPanel(panel, getBlock(a, below, right), true)),
        all};
  };
  Tensor zeros = full(concat(getBatchSizes(matrices), {steps}), 0, matrices.getDType());
  Tensors last = runInBlocks(steps, {matrices, zeros}, step);
  return {last[0], last[1]};
}

Tensor Reflectors::apply(const Tensor &matrices, bool isAdjoint) const {
  SymInt steps = factors.getSize(-1);
  if (fitsOneBlock(steps))
    return runLoop(steps, {matrices}, [&](SymInt trip, const Tensors &carried) -> Tensors {
      SymInt k = isAdjoint ? trip : steps - 1 - trip;
      Tensor factor = unsqueeze(slice(factors, -1, k, 1), -1);
      return {applyReflection(carried[0], completeVectors(slice(vectors, -1, k, 1), k),
                              isAdjoint ? conjugate(factor) : factor)};
    })[0];
  auto step = [&](Span own, const Tensors &carried) -> Tensors {
    Span below = Span::between(own.first, vectors.getSize(-2));
    Reflectors panel{getBlock(vectors, below, own), getSpan(factors, -1, own)};
    return {withBlock(carried[0], own.first, 0,
                      applyPanel(panel, getSpan(carried[0], -2, below), isAdjoint))};
  };
  return runInBlocks(steps, {matrices}, step,
                     isAdjoint ? Direction::Forward : Direction::Backward)[0];
}

Tensor Reflectors::getColumns(SymInt count) const {
  return apply(getIdentity(vectors, vectors.getSize(-2), count));
}

static Reflectors readReflectors(const Tensor &vectors, const Tensor &factors) {
  requireSameDType(vectors, factors);
  Tensor wide = widenMatrices(vectors);
  requireRank(factors, wide.getRank() - 1, "tau");
  SymInt count = factors.getSize(-1);
  require(count <= wide.getSize(-2) && count <= wide.getSize(-1), "{} does not hold {} reflections",
          vectors, count);
  return {wide,
          matchSizes(factors, concat(getBatchSizes(wide), {count}), "tau").to(wide.getDType())};
}

static TensorPair factorizePacked(const Tensor &self) {
  auto [vectors, factors] = Reflectors::factorize(widenMatrices(self));
  return {toColumnMajor(vectors, self.getDType()), factors.to(self.getDType())};
}

static Tensor householderProduct(const Tensor &self, const Tensor &factors) {
  Reflectors q = readReflectors(self, factors);
  require(self.getSize(-2) >= self.getSize(-1), "expected no more columns than rows, got {}", self);
  return toColumnMajor(q.getColumns(self.getSize(-1)), self.getDType());
}

static Tensor multiplyByReflectors(const Tensor &self, const Tensor &factors, const Tensor &other,
                                   bool isLeft, bool isAdjoint) {
  requireSameDType(self, other);
  Reflectors q = readReflectors(self, factors);
  auto orient = [&](const Tensor &x) { return isLeft ? x : getAdjoint(x); };
  Tensor x = orient(widenMatrices(other));
  x = matchSizes(x, withSize(self.getSizes(), self.getRank() - 1, x.getSize(-1)),
                 "the other matrices");
  return toColumnMajor(orient(q.apply(x, isAdjoint == isLeft)), self.getDType());
}

static TensorPair qr(const Tensor &self, const std::string &mode) {
  require(mode == "reduced" || mode == "complete" || mode == "r",
          "expected the mode reduced, complete or r, got '{}'", mode);
  DType dtype = self.getDType();
  Reflectors q = Reflectors::factorize(widenMatrices(self));
  SymInt inner = mode == "complete" ? self.getSize(-2) : q.factors.getSize(-1);
  return {mode == "r" ? getPlaceholder(dtype) : toColumnMajor(q.getColumns(inner), dtype),
          toColumnMajor(keepUpperTriangle(slice(q.vectors, -2, 0, inner)), dtype)};
}

template <>
void ops::registerFamily<"Orthogonal">(OpRegistry &ops) {
  ops.add("aten::linalg_qr(Tensor A, str mode=\"reduced\") -> (Tensor Q, Tensor R)", qr);
  ops.add("aten::geqrf(Tensor self) -> (Tensor a, Tensor tau)", factorizePacked);
  ops.add("aten::linalg_householder_product(Tensor input, Tensor tau) -> Tensor",
          householderProduct);
  ops.add("aten::ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool "
          "transpose=False) -> Tensor",
          multiplyByReflectors);
}
