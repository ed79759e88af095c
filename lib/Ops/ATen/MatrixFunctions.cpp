/// Functions of whole matrices: exponentials, powers, pseudoinverses and norms.
#include "Compose.h"
#include "Matrices.h"

#include <numbers>

using namespace rushlight;
using namespace rushlight::ops;

/// Taylor's series of a scaled matrix, which is then squared.
static Tensor matrixExponential(const Tensor &self) {
  constexpr int64_t terms = 18; // Even, and enough for a norm of 1.
  Tensor a = widenSquareMatrices(widen(self));
  Tensor norm = amax(sum(abs(a), a.getAxes({-2}), KeepDim), a.getAxes({-1}), KeepDim);
  Tensor halvings =
      where((norm > 1) & (norm < infinity), -floor(-log(norm) * std::numbers::log2e), 0);
  Tensor x = scaleParts(a, pow(0.5, halvings)), one = getIdentity(a, a.getSize(-1), a.getSize(-1));
  Tensor square = multiplyMatrices(x, x); // With it, one matmul serves for two terms.
  Tensors series = runLoop(terms / 2, {one}, [&](SymInt trip, const Tensors &carried) -> Tensors {
    SymInt degree = terms - 2 * trip;
    return {one + (x + multiplyMatrices(square, carried[0]) / degree) / (degree - 1)};
  });
  SymInt most = readInteger(maximum(amax(halvings.to(DType::I64), getAxisRange(a.getRank())), 0));
  Tensors squares = runLoop(most, series, [&](SymInt trip, const Tensors &carried) -> Tensors {
    return {where(halvings > trip, multiplyMatrices(carried[0], carried[0]), carried[0])};
  });
  return squares[0].to(self.getDType());
}

static Tensor matrixPower(const Tensor &self, int64_t exponent) {
  require(self.getRank() >= 2 && eq(self.getSize(-2), self.getSize(-1)),
          "expected square matrices, got {}", self);
  Tensor base = exponent < 0 ? callOp("aten.linalg_inv", {self}) : self;
  OptionalTensor result;
  for (int64_t rest = exponent; rest != 0; rest /= 2) {
    if (rest % 2 != 0)
      result = result ? multiplyMatrices(*result, base).to(self.getDType()) : base;
    base = multiplyMatrices(base, base).to(self.getDType());
  }
  return result ? *result : getIdentity(self, self.getSize(-2), self.getSize(-1));
}

/// `left * diag(values) * right^H`.
static Tensor assemble(const Tensor &left, const Tensor &values, const Tensor &right) {
  return multiplyMatrices(scaleParts(left, unsqueeze(values, -2)), getAdjoint(right));
}

/// Which singular values or eigenvalues of `self` do not count as zero.
static Tensor findSignificant(const Tensor &self, const Tensor &values,
                              const std::optional<Operand> &absolute,
                              const std::optional<Operand> &relative) {
  auto toColumn = [](const Tensor &tolerance) {
    requireReal(tolerance);
    return unsqueeze(tolerance.to(DType::F64), -1);
  };
  Tensor least = toColumn(absolute.value_or(0));
  Tensor usual = Tensor::fromInteger(max(self.getSize(-2), self.getSize(-1)), DType::F64) *
                 getEpsilon(self.getDType());
  Tensor share = relative ? toColumn(*relative) : where(least > 0, 0, usual);
  return abs(values) > maximum(least, share * amax(abs(values), values.getAxes({-1}), KeepDim));
}

static Tensor pseudoinverse(const Tensor &self, const std::optional<Operand> &absolute,
                            const std::optional<Operand> &relative, bool isHermitian) {
  auto [left, values, right] = isHermitian ? Spectrum::ofHermitian(widenSquareMatrices(self))
                                           : Spectrum::ofAny(widenMatrices(self));
  Tensor inverses = where(findSignificant(self, values, absolute, relative), 1 / values, 0);
  return assemble(right, inverses, left).to(self.getDType());
}

static TensorPair polarDecomposition(const Tensor &self) {
  auto [left, values, right] = Spectrum::ofAny(widenMatrices(self));
  require(self.getSize(-2) >= self.getSize(-1), "expected no more columns than rows, got {}", self);
  return {multiplyMatrices(left, getAdjoint(right)).to(self.getDType()),
          assemble(right, values, right).to(self.getDType())};
}

namespace {
/// The matrices that two dims of a tensor span.
struct NormOperand {
  NormOperand(const Tensor &self, const Axes &dims, bool keepDim, OptionalDType dtype)
      : x(self.to(dtype.value_or(self.getDType()))), axes(x.getAxes(dims)), keepDim(keepDim) {
    require(x.getRank() >= 2 && dims.size() == 2,
            "expected two dimensions of a matrix, got {} of {}", int64_t(dims.size()), self);
    require(!isIntegerOrBool(self.getDType()) &&
                isComplex(x.getDType()) == isComplex(self.getDType()) &&
                promoteTypes(x.getDType(), self.getDType()) == x.getDType(),
            "{} has no norm of dtype {}", self, x.getDType());
    row = x.getAxis(dims[0]);
    column = x.getAxis(dims[1]);
  }

  /// Combines along the axes of `terms`, which has the rank of the operand.
  Tensor finish(Combiner combiner, const Tensor &terms) const {
    if (combiner == Combiner::Min)
      require(countElements(terms, axes) > 0, "this norm needs elements, but {} has none to give",
              x);
    return maximum(reduce(combiner, terms, axes, keepDim), 0);
  }

  Tensor getValuesInPlace() const {
    Tensor matrices = moveAxis(moveAxis(x, axes[1], -1), axes[0], -2);
    Tensor values = unsqueeze(getSingularValues(widenMatrices(matrices)), -1);
    return moveAxis(moveAxis(values, -2, axes[0]), -1, axes[1]);
  }

  Tensor x;
  Axes axes;
  bool keepDim;
  int64_t row = 0, column = 0;
};
} // namespace

static Tensor matrixNorm(const Tensor &self, double order, const Axes &dims, bool keepDim,
                         OptionalDType dtype) {
  NormOperand operand(self, dims, keepDim, dtype);
  double kind = order < 0 ? -order : order;
  require(kind == 1 || kind == 2 || kind == infinity,
          "the order of a matrix norm must be 1, 2, infinity or the negative of one");
  Tensor terms =
      kind == 2 ? operand.getValuesInPlace()
                : sum(abs(widen(operand.x)), {kind == 1 ? operand.row : operand.column}, KeepDim);
  return operand.finish(order < 0 ? Combiner::Min : Combiner::Max, terms)
      .to(getComponentType(operand.x.getDType()));
}

static Tensor namedMatrixNorm(const Tensor &self, const std::string &name, const Axes &dims,
                              bool keepDim, OptionalDType dtype) {
  NormOperand operand(self, dims, keepDim, dtype);
  require(name == "fro" || name == "nuc", "expected the norm fro or nuc, got '{}'", name);
  return (name == "nuc" ? operand.finish(Combiner::Sum, operand.getValuesInPlace())
                        : sqrt(operand.finish(Combiner::Sum, squareMagnitude(widen(operand.x)))))
      .to(getComponentType(operand.x.getDType()));
}

static Tensor norm(const Tensor &self, std::optional<double> order, const std::optional<Axes> &dims,
                   bool keepDim, OptionalDType dtype) {
  int64_t count = dims ? int64_t(dims->size()) : self.getRank();
  require(count == 1 || count == 2 || (!dims && !order),
          "expected one or two dimensions to take the norm over, got {}", count);
  if (order && count == 2)
    return matrixNorm(self, *order, dims.value_or(Axes{0, 1}), keepDim, dtype);
  Axes axes = dims.value_or(Axes());
  return callOp("aten.linalg_vector_norm",
                {self.to(dtype.value_or(self.getDType())), order.value_or(2),
                 toList(Shape(axes.begin(), axes.end())), SymBool(keepDim)});
}

static Tensor namedNorm(const Tensor &self, const std::string &name,
                        const std::optional<Axes> &dims, bool keepDim, OptionalDType dtype) {
  return namedMatrixNorm(self, name, dims.value_or(getAxisRange(self.getRank())), keepDim, dtype);
}

template <>
void ops::registerFamily<"MatrixFunctions">(OpRegistry &ops) {
  ops.add("aten::linalg_matrix_exp(Tensor self) -> Tensor", matrixExponential);
  ops.add("aten::linalg_matrix_power(Tensor self, int n) -> Tensor", matrixPower);
  ops.add(
      "aten::linalg_pinv.atol_rtol_tensor(Tensor self, *, Tensor? atol=None, Tensor? rtol=None, "
      "bool hermitian=False) -> Tensor",
      pseudoinverse);
  ops.add(
      "aten::linalg_pinv.atol_rtol_float(Tensor self, *, float? atol=None, float? rtol=None, bool "
      "hermitian=False) -> Tensor",
      pseudoinverse);
  ops.add("aten::linalg_polar(Tensor A) -> (Tensor U, Tensor H)", polarDecomposition);
  ops.add(
      "aten::linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=[-2, -1], bool keepdim=False, "
      "*, ScalarType? dtype=None) -> Tensor",
      matrixNorm);
  ops.add("aten::linalg_matrix_norm.str_ord(Tensor self, str ord=\"fro\", int[] dim=[-2, -1], bool "
          "keepdim=False, *, ScalarType? dtype=None) -> Tensor",
          namedMatrixNorm);
  ops.add(
      "aten::linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, bool keepdim=False, *, "
      "ScalarType? dtype=None) -> Tensor",
      norm);
  ops.add(
      "aten::linalg_norm.ord_str(Tensor self, str ord, int[1]? dim=None, bool keepdim=False, *, "
      "ScalarType? dtype=None) -> Tensor",
      namedNorm);
}
