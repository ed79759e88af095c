/// Tensors that are sums of scaled integers, as those between two quantisations mostly are.
#pragma once

#include "Constants.h"
#include "Rewriter.h"

#include <cmath>

namespace rushlight::exporter::tosa {

/// `scale * (codes - zeroPoint)`.
struct Summand {
  /// Of i8, or of i32 with no zero point.
  mlir::Value codes;
  Coefficients scale = 1;
  int64_t zeroPoint = 0;
  /// A bound on `codes - zeroPoint`.
  double magnitude = 255;

  bool hasBytes() const { return core::getDType(codes) == DType::I8; }
  /// `codes - zeroPoint`, as i32.
  mlir::Value center(Rewriter &b) const;
};

/// The sum of the summands and the offset. It may then be rounded and shifted, and is then clamped.
/// Each operation gives nothing if its result has no such form.
struct Affine {
  bool isClamped() const { return least > -INFINITY || greatest < INFINITY; }
  bool isSum() const { return !isRounded && !isClamped() && !hasLowestPadding; }
  /// The one summand, if it has bytes and there is nothing else. Otherwise null.
  const Summand *getDequantized() const;

  std::optional<Affine> add(const Coefficients &addend) const;
  std::optional<Affine> add(const Affine &other) const;
  std::optional<Affine> multiply(const Coefficients &factor) const;
  Affine clamp(double low, double high) const;
  /// It repeats the view on the codes.
  std::optional<Affine> follow(Rewriter &b, mlir::Operation *view) const;

  /// The elements less `bias`, as i8, by integer arithmetic alone. Null if that would be too
  /// coarse. The tensor is rounded, and clamped to what i8 then holds.
  mlir::Value rescale(Rewriter &b, double bias) const;

  llvm::SmallVector<Summand, 1> summands;
  Coefficients offset;
  bool isRounded = false;
  double shift = 0, least = -INFINITY, greatest = INFINITY;
  /// Whether floats round on their way to this tensor. They then break ties as chance has it, and
  /// so may `rescale`. Otherwise a tie must go to the even number, which `rescale` cannot do.
  bool isInexact = false;
  /// Whether the lowest code also stands for a padding of -inf, which only a maximum may read.
  bool hasLowestPadding = false;
};

/// Nothing if the two change along different axes.
std::optional<Coefficients> combine(const Coefficients &x, const Coefficients &y,
                                    llvm::function_ref<double(double, double)> function);

/// The numbers as a tensor of this type.
mlir::Value spread(Rewriter &b, const Coefficients &coefficients, core::TensorType type);

} // namespace rushlight::exporter::tosa
