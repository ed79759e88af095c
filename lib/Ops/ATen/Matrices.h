/// What the files of linear algebra share. They work on batches of matrices [batch..., rows,
/// columns] in f64 or c128, and round once. A factorization is a loop over blocks of columns.
#pragma once

#include "../Complex.h"
#include "../Elementary.h"

#include "rushlight/Ops/Loops.h"

namespace rushlight::ops {

/// Requires matrices of a dtype that LAPACK has, and widens them to double precision.
Tensor widenMatrices(const Tensor &matrices);
Tensor widenSquareMatrices(const Tensor &matrices);
/// Rounds a result, and gives it the strides that PyTorch has from LAPACK.
Tensor toColumnMajor(const Tensor &matrices, DType dtype);
/// What PyTorch returns in place of a result that is not asked for.
Tensor getPlaceholder(DType dtype);

Shape getBatchSizes(const Tensor &matrices);
Tensor broadcastBatch(const Tensor &matrices, const Shape &batch);
/// The row and the column of each element, in shapes that broadcast.
Tensor getRowIndices(const Tensor &matrices);
Tensor getColumnIndices(const Tensor &matrices);

Tensor reverse(const Tensor &tensor, int64_t dim);
Tensor transposeMatrices(const Tensor &matrices);
Tensor getAdjoint(const Tensor &matrices);
Tensor getDiagonal(const Tensor &matrices);
/// With the batch and the dtype of `like`.
Tensor getIdentity(const Tensor &like, SymInt rows, SymInt columns);
Tensor keepUpperTriangle(const Tensor &matrices);
/// The rows that `indices` [batch..., count] name.
Tensor takeRows(const Tensor &matrices, const Tensor &indices);
/// The elements of vectors [batch..., length] that `indices` [batch..., count] name.
Tensor takeElements(const Tensor &vectors, const Tensor &indices);
/// The greatest magnitude in each matrix, or 1 if that is 0. It keeps the axes.
Tensor getScale(const Tensor &matrices);

/// LAPACK's `info`: one more than the first index along the last axis that holds true, or else 0.
Tensor findFirstFault(const Tensor &isFault);
/// Fails the call if any `info` is not 0. The greatest fills the `{}` of the message.
void requireNoFault(const Tensor &info, std::string_view message);
void requireNonsingular(const Tensor &info);

enum class Triangle : bool { Lower, Upper };
enum class Diagonal : bool { Stored, Unit };

/// The X of `A X = B`. Of A it reads only one triangle. The batches broadcast.
Tensor solveTriangular(const Tensor &a, const Tensor &b, Triangle triangle,
                       Diagonal diagonal = Diagonal::Stored);

/// Householder's reflections, as LAPACK stores them: each is `I - factor * v * v^H`, where `v` is a
/// 1 on the diagonal and the column below it. The upper triangle is the R of a QR factorization.
struct Reflectors {
  static Reflectors factorize(const Tensor &matrices);

  /// `Q * matrices`, or `Q^H * matrices`.
  Tensor apply(const Tensor &matrices, bool isAdjoint = false) const;
  /// The first columns of Q.
  Tensor getColumns(SymInt count) const;

  Tensor vectors, factors;
};

/// `matrices` is `left * diag(values) * right^H`.
struct Spectrum {
  /// The singular values, which descend. With `isFull`, `left` and `right` are square.
  static Spectrum ofAny(const Tensor &matrices, bool isFull = false);
  /// The eigenvalues, which ascend, of the Hermitian matrices that have this lower triangle.
  static Spectrum ofHermitian(const Tensor &matrices);

  Tensor left, values, right;
};

/// The same as `Spectrum::ofAny` gives, at less cost.
Tensor getSingularValues(const Tensor &matrices);

} // namespace rushlight::ops
