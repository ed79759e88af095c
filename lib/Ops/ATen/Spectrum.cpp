/// Singular values and the eigenvalues of Hermitian matrices, by Jacobi's one-sided method. Unlike
/// the QR iteration, it does the same to every matrix of a batch, and a whole matrix's work in each
/// step.
#include "Matrices.h"

using namespace rushlight;
using namespace rushlight::ops;

static Tensor sumAlongRows(const Tensor &matrices) { return sum(matrices, matrices.getAxes({-1})); }

static Tensor isAnyTrue(const Tensor &flags) { return amax(flags, getAxisRange(flags.getRank())); }

/// Rotates each row with the one whose index adds up with its own to `round`, modulo their count,
/// so that their first `width` elements become orthogonal. Also says which were not before.
static TensorPair rotatePairs(const Tensor &rows, SymInt width, SymInt round) {
  // A row this short is the rounding error of one that should be zero.
  constexpr double negligible = 0x1p-100;
  SymInt count = rows.getSize(-2);
  Tensor own = iota(count), other = where(own <= round, round - own, (round + count) - own);
  auto take = [&](const Tensor &values, const Tensor &indices) {
    return takeElements(values, broadcastTo(indices, values.getSizes()));
  };
  Tensor partners = takeRows(rows, other), x = slice(rows, -1, 0, width);
  Tensor squares = sumAlongRows(squareMagnitude(x));
  // Both rows of a pair must come to the very same rotation.
  Tensor first = minimum(own, other), second = maximum(own, other);
  Tensor a = take(squares, first), b = take(squares, second);
  Tensor product = take(sumAlongRows(x * conjugate(slice(partners, -1, 0, width))), first);
  Tensor size = abs(product), tolerance = 0x1p-51 * sqrt(Tensor::fromInteger(width, DType::F64));
  Tensor turns = (first < second) & (size > tolerance * sqrt(a * b)) &
                 (minimum(a, b) > negligible * negligible);
  Tensor zeta = (b - a) / (2 * size), tangent = 1 / (zeta + copySign(sqrt(1 + zeta * zeta), zeta));
  Tensor cosine = rsqrt(1 + tangent * tangent), sine = scaleParts(product, cosine * tangent / size);
  Tensor share = where(turns, where(own < other, -sine, conjugate(sine)), 0);
  return {scaleParts(rows, unsqueeze(where(turns, cosine, 1), -1)) +
              partners * unsqueeze(share, -1),
          turns};
}

/// Applies the unitary matrix that makes the first `width` elements of the rows orthogonal. Those
/// are of a magnitude near 1.
static Tensor orthogonalizeRows(const Tensor &rows, SymInt width) {
  constexpr int64_t maxSweeps = 100;
  Tensor none = full(getSizeRange(rows, 0, rows.getRank() - 1), 0, DType::Bool);
  auto sweep = [&](SymInt, const Tensors &before) {
    return runLoop(rows.getSize(-2), {before[0], none},
                   [&](SymInt round, const Tensors &carried) -> Tensors {
                     auto [rotated, turns] = rotatePairs(carried[0], width, round);
                     return {rotated, carried[1] | turns};
                   });
  };
  Tensors last = runWhile(
      maxSweeps, {rows, ~none}, [](const Tensors &carried) { return isAnyTrue(carried[1]); },
      sweep);
  requireNoFault(isAnyTrue(last[1]), "the iteration does not converge");
  return last[0];
}

static Tensor getLengths(const Tensor &rows) { return sqrt(sumAlongRows(squareMagnitude(rows))); }

/// The scale of matrices that must be finite.
static Tensor getFiniteScale(const Tensor &matrices) {
  Tensor scale = getScale(matrices);
  requireNoFault(~(scale < infinity), "the matrix holds an infinity or a NaN");
  return scale;
}

namespace {
/// The triangle R of scaled matrices or their adjoints, which has the same singular values.
struct Triangulated {
  /// Which axis is shorter may be known only at run time. Then the rows count as the longer one,
  /// which costs more if they are not.
  explicit Triangulated(const Tensor &matrices)
      : isWide((matrices.getSize(-2) < matrices.getSize(-1)).isTrue()),
        scale(getFiniteScale(matrices)), tall((isWide ? getAdjoint(matrices) : matrices) / scale),
        q(Reflectors::factorize(tall)), side(q.factors.getSize(-1)),
        r(keepUpperTriangle(slice(q.vectors, -2, 0, side))) {}

  bool isWide;
  Tensor scale, tall;
  Reflectors q;
  SymInt side;
  Tensor r;
};
} // namespace

Tensor ops::getSingularValues(const Tensor &matrices) {
  Triangulated reduced(matrices);
  Tensor lengths = getLengths(orthogonalizeRows(reduced.r, reduced.r.getSize(-1)));
  return takeElements(lengths, argsort(lengths, true, reduced.side)) * getRow(reduced.scale, 0, -1);
}

/// Pads square matrices at their end to `rows` by `columns`, with the identity.
static Tensor extendByIdentity(const Tensor &matrices, SymInt rows, SymInt columns) {
  Tensor result = getIdentity(matrices, rows, columns).copy();
  slice(slice(result, -2, 0, matrices.getSize(-2)), -1, 0, matrices.getSize(-1)).write(matrices);
  return result;
}

Spectrum Spectrum::ofAny(const Tensor &matrices, bool isFull) {
  // `tall = Q R` and `J R = W`, whose rows are orthogonal. A second QR normalizes those, and finds
  // further ones in place of those that are zero.
  auto [isWide, scale, tall, q, side, r] = Triangulated(matrices);
  SymInt rows = tall.getSize(-2), columns = tall.getSize(-1);
  Tensor both =
      orthogonalizeRows(concatenate({r, getIdentity(r, side, side)}, r.getRank() - 1), columns);
  Tensor lengths = getLengths(slice(both, -1, 0, columns)), order = argsort(lengths, true, side);
  both = takeRows(both, order);
  Reflectors basis = Reflectors::factorize(getAdjoint(slice(both, -1, 0, columns)));
  Tensor signs = slice(getPhase(getDiagonal(basis.vectors), 1), -1, 0, side);
  Tensor rotation = getAdjoint(slice(both, -1, columns, side)) * unsqueeze(signs, -2);
  Tensor left = q.apply(extendByIdentity(rotation, rows, isFull ? rows : side));
  Tensor right = basis.getColumns(isFull ? columns : side);
  return {isWide ? right : left, takeElements(lengths, order) * getRow(scale, 0, -1),
          isWide ? left : right};
}

Spectrum Spectrum::ofHermitian(const Tensor &matrices) {
  SymInt size = matrices.getSize(-1);
  Tensor i = getRowIndices(matrices), j = getColumnIndices(matrices);
  Tensor a = where(i > j, matrices, where(i < j, getAdjoint(matrices), getParts(matrices).real));
  // A shift makes the matrices positive-definite, and so their singular vectors eigenvectors.
  Tensor scaled = a / getScale(a);
  Tensor shift = 1 + sqrt(sum(squareMagnitude(scaled), a.getAxes({-2, -1}), KeepDim));
  Tensor rows = orthogonalizeRows(where(equal(i, j), scaled + shift, scaled), size);
  rows = rows / unsqueeze(getLengths(rows), -1);
  Tensor values = getParts(sumAlongRows(multiplyMatrices(rows, a) * conjugate(rows))).real;
  Tensor order = argsort(values, false, size), vectors = getAdjoint(takeRows(rows, order));
  return {vectors, takeElements(values, order), vectors};
}

static TensorTriple svd(const Tensor &self, bool isFull, bool wantsVectors,
                        const std::optional<std::string> & /*driver*/) {
  DType dtype = self.getDType(), real = getComponentType(dtype);
  if (!wantsVectors)
    return {getPlaceholder(dtype), getSingularValues(widenMatrices(self)).to(real),
            getPlaceholder(dtype)};
  auto [left, values, right] = Spectrum::ofAny(widenMatrices(self), isFull);
  return {toColumnMajor(left, dtype), values.to(real), toColumnMajor(getAdjoint(right), dtype)};
}

static TensorPair eigh(const Tensor &self, const std::string &triangle, bool wantsVectors) {
  bool isUpper = triangle == "U" || triangle == "u";
  require(isUpper || triangle == "L" || triangle == "l", "expected the triangle L or U, got '{}'",
          triangle);
  DType dtype = self.getDType();
  Tensor a = widenSquareMatrices(self);
  Spectrum spectrum = Spectrum::ofHermitian(isUpper ? getAdjoint(a) : a);
  return {spectrum.values.to(getComponentType(dtype)),
          wantsVectors ? toColumnMajor(spectrum.left, dtype) : getPlaceholder(dtype)};
}

template <>
void ops::registerFamily<"Spectrum">(OpRegistry &ops) {
  using Driver = std::optional<std::string>;
  ops.add("aten::_linalg_svd(Tensor A, bool full_matrices=False, bool compute_uv=True, *, str? "
          "driver=None) -> (Tensor U, Tensor S, Tensor Vh)",
          svd);
  ops.add("aten::linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None) -> (Tensor U, "
          "Tensor S, Tensor Vh)",
          [](const Tensor &self, bool isFull, const Driver &driver) {
            return svd(self, isFull, true, driver);
          });
  ops.add("aten::linalg_svdvals(Tensor A, *, str? driver=None) -> Tensor",
          [](const Tensor &self, const Driver &driver) {
            return std::get<1>(svd(self, false, false, driver));
          });
  ops.add(
      "aten::_linalg_eigh(Tensor A, str UPLO=\"L\", bool compute_v=True) -> (Tensor eigenvalues, "
      "Tensor eigenvectors)",
      eigh);
  ops.add(
      "aten::linalg_eigh(Tensor self, str UPLO=\"L\") -> (Tensor eigenvalues, Tensor eigenvectors)",
      [](const Tensor &self, const std::string &triangle) { return eigh(self, triangle, true); });
  ops.add("aten::linalg_eigvalsh(Tensor self, str UPLO=\"L\") -> Tensor",
          [](const Tensor &self, const std::string &triangle) {
            return std::get<0>(eigh(self, triangle, false));
          });
}
