/// Operands that are `(codes - zeroPoint) * scale`, where the codes are bytes.
#pragma once

#include "TensorBuilder.h"

namespace rushlight::core {

/// A zero point or a scale, which is the same along some axes of the operand.
struct Parameter {
  Viewed viewed;
  /// It is added where a zero point is subtracted, or divides where a scale multiplies.
  bool isInverted = false;
};

class Dequantized {
public:
  /// Nothing unless the parameters are the same along `fixedAxes`. Views and exact casts may lie
  /// between the steps, and any step may be missing.
  static std::optional<Dequantized> match(mlir::Value operand, llvm::ArrayRef<int64_t> fixedAxes);

  /// The parameter with the operand's rank, and a size of 1 along the fixed axes, and along others
  /// where it repeats. It thus depends on no symbolic size that it need not.
  mlir::Value build(TensorBuilder &builder, const Parameter &parameter) const;

  Viewed codes;
  /// Nothing if it is known to be 0.
  std::optional<Parameter> zeroPoint;
  llvm::SmallVector<Parameter, 1> scales;

private:
  bool matchFrom(Viewed term, bool maySeeScale);
  bool isFixed(const Viewed &term) const;
  SymInt findPosition(const Viewed &term) const;

  Shape sizes, variables;
  llvm::SmallVector<int64_t> fixedAxes;
};

} // namespace rushlight::core
