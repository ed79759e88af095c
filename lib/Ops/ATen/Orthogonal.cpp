/// The QR factorization by Householder's reflections. Its signs are LAPACK's.
#include "Matrices.h"

using namespace rushlight;
using namespace rushlight::ops;

/// `(I - factor * v * v^H) * matrices`.
static Tensor reflect(const Tensor &matrices, const Tensor &v, const Tensor &factor) {
  return matrices - v * (factor * sum(conjugate(v) * matrices, matrices.getAxes({-2}), KeepDim));
}

/// A reflection's vector, from the column in which it lies below row `k`.
static Tensor completeVector(const Tensor &column, SymInt k) {
  Tensor i = getRowIndices(column);
  return where(i > k, column, equal(i, k).to(column.getDType()));
}

Reflectors Reflectors::factorize(const Tensor &matrices) {
  SymInt steps = min(matrices.getSize(-2), matrices.getSize(-1));
  Tensor zeros = full(concat(getBatchSizes(matrices), {1, steps}), 0, matrices.getDType());
  Tensors last =
      runLoop(steps, {matrices, zeros}, [&](SymInt k, const Tensors &carried) -> Tensors {
        const Tensor &a = carried[0];
        Tensor i = getRowIndices(a), j = getColumnIndices(a), column = slice(a, -1, k, 1);
        Tensor head = slice(column, -2, k, 1), tail = where(i > k, column, 0),
               scale = getScale(tail);
        Tensor rest = scale * sqrt(sum(squareMagnitude(tail / scale), a.getAxes({-2}), KeepDim));
        auto [real, imag] = getParts(head);
        Tensor isDone = equal(rest, 0) & equal(imag, 0);
        Tensor image = where(isDone, real, -copySign(hypotenuse(abs(head), rest), real));
        Tensor factor = where(isDone, 0, (image - head) / image);
        Tensor v = completeVector(where(isDone, tail, tail / (head - image)), k);
        Tensor reflected = where((i >= k) & (j > k), reflect(a, v, conjugate(factor)), a);
        return {where((i >= k) & equal(j, k), where(i > k, v, image), reflected),
                where(equal(iota(steps), k), factor, carried[1])};
      });
  return {last[0], getRow(last[1], 0, -2)};
}

Tensor Reflectors::apply(const Tensor &matrices, bool isAdjoint) const {
  SymInt steps = factors.getSize(-1);
  return runLoop(steps, {matrices}, [&](SymInt trip, const Tensors &carried) -> Tensors {
    SymInt k = isAdjoint ? trip : steps - 1 - trip;
    Tensor factor = unsqueeze(slice(factors, -1, k, 1), -1);
    return {reflect(carried[0], completeVector(slice(vectors, -1, k, 1), k),
                    isAdjoint ? conjugate(factor) : factor)};
  })[0];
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
