/// What can be known about the elements of a tensor when the program is compiled.
#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// Inclusive bounds on the elements that are not NaN.
struct Bounds {
  double least, greatest;

  bool contains(Bounds other) const { return least <= other.least && other.greatest <= greatest; }
};

Bounds getBounds(DType dtype);
Bounds findBounds(mlir::Value value);

/// The number that every element is, if there is one.
std::optional<double> findConstant(mlir::Value value);

/// A cast, or a map whose other operand is a constant, as a function of one number.
struct Step {
  /// Nothing for a cast.
  std::optional<MapKind> kind;
  /// Of the result.
  DType dtype;
  /// The right operand, if the map has two.
  double constant = 0;

  /// The step that gives `value`, and its operand. Nothing if that is another kind of op.
  static std::optional<std::pair<Step, mlir::Value>> match(mlir::Value value);
};

/// What kernels would make of `x` by these steps. Nothing if an integer overflows, or for NaN.
std::optional<double> evaluate(llvm::ArrayRef<Step> steps, double x);

} // namespace rushlight::core
