/// The LU factorization with partial pivoting, and the solutions, inverses and determinants that
/// follow from it.
#include "Matrices.h"
#include "MatrixBlocks.h"

using namespace rushlight;
using namespace rushlight::ops;

/// The first row from `k` on with the greatest element in `column`, as LAPACK measures it.
static Tensor choosePivot(const Tensor &column, SymInt k) {
  auto [real, imag] = getParts(slice(column, -1, k, column.getSize(-1) - k));
  Tensor size = isComplex(column.getDType()) ? abs(real) + abs(imag) : abs(real);
  Axes last = size.getAxes({-1});
  Tensor isBest = equal(size, amax(size, last, KeepDim)) | isNaN(size);
  return reduce(Combiner::Min, where(isBest, iota(size.getSize(-1)) + k, maxSize), last, KeepDim);
}

/// The indices with `k` and `other` in each other's place.
static Tensor swapIndices(const Tensor &indices, SymInt k, const Tensor &other) {
  return where(equal(indices, k), other, where(equal(indices, other), k, indices));
}

/// Swaps row `k` with the row `pivot`, subtracts multiples of it from those below, and stores the
/// multipliers in column `k`. It takes and gives the transposes of the matrices.
static Tensor eliminate(const Tensor &columns, SymInt k, const Tensor &pivot) {
  Tensor i = getColumnIndices(columns), j = getRowIndices(columns), other = unsqueeze(pivot, -1);
  Tensor row = takeElements(columns, broadcastTo(other, slice(columns, -1, 0, 1).getSizes()));
  auto swap = [&](const Tensor &x) { return where(equal(i, other), slice(x, -1, k, 1), x); };
  Tensor divisor = slice(row, -2, k, 1), column = swap(slice(columns, -2, k, 1));
  Tensor multipliers = where(equal(divisor, 0), column, column / divisor), x = swap(columns);
  Tensor below = where(j > k, x - multipliers * row, where(j < k, x, multipliers));
  return where(i > k, below, where(i < k, columns, row));
}

/// Swaps each of the rows with the one that `swaps` names for it, in turn and in place.
static Tensor swapRows(const Tensor &matrices, Span rows, const Tensor &swaps) {
  return runLoop(rows.count, {matrices}, [&](SymInt k, const Tensors &carried) -> Tensors {
    Tensor other = slice(swaps, -1, k, 1), isFirst = equal(iota(2), 0);
    Tensor targets = where(isFirst, rows.first + k, other);
    Tensors places;
    for (int64_t axis = 0; axis + 1 < targets.getRank(); ++axis)
      places.push_back(getIndexAlong(targets.getSizes(), axis));
    places.push_back(targets);
    Tensor moved = takeRows(carried[0], where(isFirst, other, rows.first + k));
    return {scatter(Combiner::Replace, carried[0], moved, places)};
  })[0];
}

namespace {
struct Factorization {
  /// A column at a time, which rewrites all of the matrices.
  static Factorization ofPanel(const Tensor &a, SymInt steps, bool swapsRows) {
    Tensor unmoved = broadcastTo(iota(steps), concat(getBatchSizes(a), {steps}));
    // A column is contiguous in memory, unless it is too short to fill vectors. The search for
    // pivots then runs across the batch.
    constexpr int64_t shortColumn = 8;
    auto turn = [isShort = (a.getSize(-2) <= shortColumn).isTrue()](const Tensor &x) {
      return isShort ? transposeMatrices(x) : x;
    };
    auto step = [&](SymInt k, const Tensors &carried) -> Tensors {
      Tensor columns = turn(carried[0]);
      Tensor pivot = swapsRows ? choosePivot(getRow(columns, k, -2), k) : slice(unmoved, -1, k, 1);
      return {turn(eliminate(columns, k, pivot)), where(equal(iota(steps), k), pivot, carried[1])};
    };
    Tensors last = runLoop(steps, {turn(transposeMatrices(a)), unmoved}, step);
    return {transposeMatrices(turn(last[0])), last[1]};
  }

  /// Crout's order: a block's columns and rows are brought up to date only when their turn comes.
  static Factorization of(const Tensor &matrices, bool swapsRows = true) {
    SymInt rows = matrices.getSize(-2), columns = matrices.getSize(-1), steps = min(rows, columns);
    if (fitsOneBlock(steps))
      return ofPanel(matrices, steps, swapsRows);
    auto step = [&](Span own, const Tensors &carried) -> Tensors {
      Tensor a = carried[0], swaps = carried[1].copy();
      auto update = [&](Span i, Span j) {
        Span done{0, own.first};
        return subtractProduct(getBlock(a, i, j), getBlock(a, i, done), getBlock(a, done, j));
      };
      Factorization panel =
          ofPanel(update(Span::between(own.first, rows), own), own.count, swapsRows);
      getSpan(swaps, -1, own).write(panel.swaps + own.first);
      a = withBlock(swapRows(a, own, getSpan(swaps, -1, own)), own.first, own.first, panel.packed);
      Tensor right =
          solveTriangular(getBlock(a, own, own), update(own, Span::between(own.getEnd(), columns)),
                          Triangle::Lower, Diagonal::Unit);
      return {withBlock(a, own.first, own.getEnd(), right), swaps};
    };
    Tensor unset = full(concat(getBatchSizes(matrices), {steps}), 0, DType::I64);
    Tensors last = runInBlocks(steps, {matrices, unset}, step);
    return {last[0], last[1]};
  }

  /// From what PyTorch's functions return.
  static Factorization read(const Tensor &packed, const Tensor &pivots) {
    require(pivots.getDType() == DType::I32, "expected pivots of dtype i32, got {}", pivots);
    SymInt rows = packed.getSize(-2);
    Shape sizes = concat(getBatchSizes(packed), {min(rows, packed.getSize(-1))});
    Tensor given = matchSizes(pivots, sizes, "the pivots").to(DType::I64);
    given = guard(given, (given >= 1) & (given <= rows),
                  makeMessage("the pivots must lie from 1 to {}, got {}", rows));
    return {packed, maximum(given - 1, 0)};
  }

  Tensor getPivots() const { return (swaps + 1).to(DType::I32); }
  Tensor getInfo() const { return findFirstFault(equal(getDiagonal(packed), 0)); }

  /// For each row of `L U`, the row of A that it is. With `isInverse`, the other way round.
  Tensor getRowOrder(bool isInverse) const {
    SymInt rows = packed.getSize(-2), steps = swaps.getSize(-1);
    Tensor unmoved = broadcastTo(iota(rows), concat(getBatchSizes(packed), {rows}));
    return runLoop(steps, {unmoved}, [&](SymInt trip, const Tensors &carried) -> Tensors {
      SymInt k = isInverse ? trip : steps - 1 - trip;
      return {swapIndices(carried[0], k, slice(swaps, -1, k, 1))};
    })[0];
  }

  /// The X of `A X = B`, or of `A^H X = B`.
  Tensor solve(const Tensor &sides, bool isAdjoint = false) const {
    SymInt size = packed.getSize(-1);
    require(eq(sides.getSize(-2), size), "the right-hand sides {} do not fit the matrices {}",
            sides.getSizes(), packed.getSizes());
    Tensor x = broadcastBatch(sides, broadcastSizes(getBatchSizes(packed), getBatchSizes(sides)));
    if (!isAdjoint) {
      x = solveTriangular(packed, takeRows(x, getRowOrder(false)), Triangle::Lower, Diagonal::Unit);
      return solveTriangular(packed, x, Triangle::Upper);
    }
    x = solveTriangular(getAdjoint(packed), x, Triangle::Lower);
    x = solveTriangular(getAdjoint(packed), x, Triangle::Upper, Diagonal::Unit);
    return takeRows(x, getRowOrder(true));
  }

  /// The numbers whose product is the determinant.
  Tensor getSignedDiagonal() const {
    Tensor diagonal = getDiagonal(packed);
    return where(equal(swaps, iota(swaps.getSize(-1))), diagonal, -diagonal);
  }

  /// P, L and U.
  TensorTriple unpack(DType dtype) const {
    SymInt steps = swaps.getSize(-1);
    Tensor left = slice(packed, -1, 0, steps), i = getRowIndices(left), j = getColumnIndices(left);
    return {equal(i, unsqueeze(getRowOrder(false), -2)).to(dtype),
            where(i > j, left, equal(i, j).to(left.getDType())).to(dtype),
            keepUpperTriangle(slice(packed, -2, 0, steps)).to(dtype)};
  }

  /// U, and below it L without its diagonal of ones.
  Tensor packed;
  /// For each step, the row that it swapped its own with.
  Tensor swaps;
};
} // namespace

static TensorTriple factorWithInfo(const Tensor &self, bool swapsRows, bool checksErrors) {
  Factorization lu = Factorization::of(widenMatrices(self), swapsRows);
  if (checksErrors)
    requireNonsingular(lu.getInfo());
  return {toColumnMajor(lu.packed, self.getDType()), lu.getPivots(), lu.getInfo()};
}

static TensorPair factor(const Tensor &self, bool swapsRows) {
  auto [packed, pivots, info] = factorWithInfo(self, swapsRows, true);
  return {packed, pivots};
}

static TensorTriple factorApart(const Tensor &self, bool swapsRows) {
  DType dtype = self.getDType();
  auto [p, l, u] = Factorization::of(widenMatrices(self), swapsRows).unpack(dtype);
  return {swapsRows ? p : getPlaceholder(dtype), l, u};
}

static TensorTriple unpack(const Tensor &packed, const Tensor &pivots, bool wantsFactors,
                           bool wantsPermutation) {
  require(packed.getRank() >= 2, "expected at least 2 dimensions, got {}", packed);
  Factorization lu = wantsPermutation
                         ? Factorization::read(packed, pivots)
                         : Factorization{packed, iota(min(packed.getSize(-2), packed.getSize(-1)))};
  auto [p, l, u] = lu.unpack(packed.getDType());
  Tensor none = getPlaceholder(packed.getDType());
  return {wantsPermutation ? p : none, wantsFactors ? l : none, wantsFactors ? u : none};
}

/// `X A = B` is `A^H X^H = B^H`.
static Tensor solveOnSide(const Factorization &lu, const Tensor &sides, bool isLeft,
                          bool isAdjoint) {
  Tensor b = widenMatrices(sides);
  if (isLeft)
    return toColumnMajor(lu.solve(b, isAdjoint), sides.getDType());
  return getAdjoint(lu.solve(getAdjoint(b), !isAdjoint)).to(sides.getDType()).copy();
}

static Tensor solveWithFactors(const Tensor &packed, const Tensor &pivots, const Tensor &sides,
                               bool isLeft, bool isAdjoint) {
  requireSameDType(packed, sides);
  return solveOnSide(Factorization::read(widenSquareMatrices(packed), pivots), sides, isLeft,
                     isAdjoint);
}

/// PyTorch takes the sides for vectors if they have the sizes of the matrices but for the last.
static bool holdsVectors(const Tensor &sides, const Tensor &matrices) {
  if (sides.getRank() == 1 || sides.getRank() + 1 != matrices.getRank())
    return sides.getRank() == 1;
  SymBool fits = true;
  for (int64_t axis = 0; axis < sides.getRank(); ++axis)
    fits = fits && eq(sides.getSize(axis), matrices.getSize(axis));
  // The rank of the result cannot wait until the program runs. An exporter spells equal sizes
  // alike.
  bool isVector = getGraph().hasStrictShapes() ? fits.isTrue() : !fits.isFalse();
  require(isVector ? fits : !fits,
          "only at run time does it show whether the right-hand sides {} are vectors; give them "
          "the rank of the matrices",
          sides);
  return isVector;
}

static auto solveWithInfo(const Tensor &matrices, const Tensor &sides, bool isLeft,
                          bool checksErrors) {
  requireSameDType(matrices, sides);
  Tensor a = widenSquareMatrices(matrices);
  Factorization lu = Factorization::of(a);
  if (checksErrors)
    requireNonsingular(lu.getInfo());
  bool isVector = holdsVectors(sides, a);
  require(isLeft || !isVector, "the right-hand sides of X A = B must be matrices, got {}", sides);
  Tensor x = solveOnSide(lu, isVector ? unsqueeze(sides, -1) : sides, isLeft, false);
  return std::tuple(isVector ? getRow(x, 0, -1) : x, toColumnMajor(lu.packed, sides.getDType()),
                    lu.getPivots(), lu.getInfo());
}

static TensorPair invertWithInfo(const Tensor &self, bool checksErrors) {
  Tensor a = widenSquareMatrices(self);
  Factorization lu = Factorization::of(a);
  if (checksErrors)
    requireNonsingular(lu.getInfo());
  return {toColumnMajor(lu.solve(getIdentity(a, a.getSize(-1), a.getSize(-1))), self.getDType()),
          lu.getInfo()};
}

/// PyTorch factorizes the transposes of contiguous real matrices, and its gradients rely on that.
static Factorization factorForDeterminant(const Tensor &self) {
  Tensor a = widenSquareMatrices(self);
  return Factorization::of(isContiguous(self) && isFloat(a.getDType()) ? transposeMatrices(a) : a);
}

static Tensor multiplyAlongLast(const Tensor &vectors) {
  return reduce(Combiner::Product, vectors, vectors.getAxes({-1}));
}

static TensorTriple determinant(const Tensor &self) {
  Factorization lu = factorForDeterminant(self);
  return {multiplyAlongLast(lu.getSignedDiagonal()).to(self.getDType()),
          toColumnMajor(lu.packed, self.getDType()), lu.getPivots()};
}

static auto logDeterminant(const Tensor &self) {
  DType dtype = self.getDType();
  Factorization lu = factorForDeterminant(self);
  Tensor diagonal = lu.getSignedDiagonal();
  Tensor signs = isComplex(dtype) ? getPhase(diagonal, 0)
                                  : (diagonal > 0).to(dtype) - (diagonal < 0).to(dtype);
  return std::tuple(multiplyAlongLast(signs).to(dtype),
                    sum(log(abs(diagonal)), diagonal.getAxes({-1})).to(getComponentType(dtype)),
                    toColumnMajor(lu.packed, dtype), lu.getPivots());
}

static TensorPair signAndLogDeterminant(const Tensor &self) {
  auto [sign, logarithm, packed, pivots] = logDeterminant(self);
  return {sign, logarithm};
}

static Tensor logOfDeterminant(const Tensor &self) {
  auto [sign, logarithm] = signAndLogDeterminant(self);
  return isComplex(self.getDType()) ? log(sign) + logarithm
                                    : where(sign < 0, notANumber, logarithm);
}

template <>
void ops::registerFamily<"Elimination">(OpRegistry &ops) {
  ops.add("aten::linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False) -> "
          "(Tensor LU, Tensor pivots, Tensor info)",
          factorWithInfo);
  ops.add("aten::linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)",
          factor);
  ops.add("aten::linalg_lu(Tensor A, *, bool pivot=True) -> (Tensor P, Tensor L, Tensor U)",
          factorApart);
  ops.add("aten::lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool "
          "unpack_pivots=True) -> (Tensor P, Tensor L, Tensor U)",
          unpack);
  ops.add("aten::linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool "
          "adjoint=False) -> Tensor",
          solveWithFactors);
  ops.add(
      "aten::_linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> "
      "(Tensor result, Tensor LU, Tensor pivots, Tensor info)",
      solveWithInfo);
  ops.add("aten::linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor",
          [](const Tensor &matrices, const Tensor &sides, bool isLeft) {
            return std::get<0>(solveWithInfo(matrices, sides, isLeft, true));
          });
  ops.add(
      "aten::linalg_inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)",
      invertWithInfo);
  ops.add("aten::linalg_inv(Tensor A) -> Tensor",
          [](const Tensor &self) { return std::get<0>(invertWithInfo(self, true)); });
  ops.add("aten::_linalg_det(Tensor A) -> (Tensor result, Tensor LU, Tensor pivots)", determinant);
  ops.add("aten::linalg_det(Tensor A) -> Tensor",
          [](const Tensor &self) { return std::get<0>(determinant(self)); });
  ops.add("aten::_linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet, Tensor LU, Tensor "
          "pivots)",
          logDeterminant);
  ops.add("aten::linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)",
          signAndLogDeterminant);
  ops.add("aten::logdet(Tensor self) -> Tensor", logOfDeterminant);
}
