/// Computes, as the export is written, the tensors that depend on no argument.
#pragma once

#include "rushlight/Core/CoreDialect.h"

#include <map>

namespace rushlight::exporter::tosa {

/// In row-major order. Integers are exact.
using Elements = std::vector<double>;

/// The result of a map or a cast, for operands that each have one element or equally many. Nothing
/// if an integer overflows.
std::optional<Elements> computeElements(mlir::Operation *op,
                                        llvm::ArrayRef<const Elements *> operands);

/// Nothing for more than `maxCount` elements, or for integers that a double cannot hold.
std::optional<Elements> readElements(core::LiteralOp op, int64_t maxCount);
/// The number that all elements are, if `value` only repeats a `core.constant`.
std::optional<double> findRepeatedNumber(mlir::Value value);

/// One number for a whole tensor, or one for each index along an axis.
struct Coefficients {
  Coefficients(double number = 0) : numbers{number} {}
  Coefficients(Elements numbers, int64_t axis);

  bool isUniform() const { return numbers.size() == 1; }
  bool is(double number) const { return isUniform() && numbers.front() == number; }
  double operator[](size_t index) const { return numbers[isUniform() ? 0 : index]; }

  Elements numbers;
  int64_t axis = -1;
};

/// It remembers values, so no op may be erased while it lives.
class ConstantEvaluator {
public:
  /// Null for a tensor that is large, or that takes more than views and elementwise ops.
  const Elements *evaluate(mlir::Value value, int depth = 0);
  /// Nothing unless the elements are known, finite, and change along one axis at most.
  std::optional<Coefficients> findCoefficients(mlir::Value value);

private:
  std::optional<Elements> compute(mlir::Operation *op, int depth);

  std::map<mlir::Operation *, std::optional<Elements>> known;
};

} // namespace rushlight::exporter::tosa
