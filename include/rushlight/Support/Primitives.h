/// The scalar operations that the op definitions, the `core` dialect and the emitter share.
#pragma once

#include "rushlight/Support/DType.h"

namespace rushlight {

/// Elementwise operations. Operands have one dtype, apart from Select's condition. Half-precision
/// and complex values are only moved: Select, Complex, Real and Imag alone accept them.
enum class MapKind : uint8_t {
  // Floats.
  Floor,
  Ceil,
  Trunc,
  RoundEven,
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Log2,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Erf,
  Pow,
  Atan2,
  // Floats and integers. Integers wrap; their Div and Rem truncate, and give 0 for a divisor of 0.
  Neg,
  Abs,
  Add,
  Sub,
  Mul,
  Div,
  Rem,
  // Floats, integers and bools. Min and Max propagate NaN; comparisons with NaN are false.
  Min,
  Max,
  Equal,
  Less,
  LessEqual,
  // Integers and bools.
  Not,
  And,
  Or,
  Xor,
  // Integers. A count that is negative or too large shifts every bit out.
  ShiftLeft,
  ShiftRight,
  // Moves.
  Select,
  Complex,
  Real,
  Imag,
};

/// How a reduction, scan or scatter combines two values, which are not half-precision or complex.
/// Min and Max propagate NaN, and on bools they are `all` and `any`. Replace keeps the later value,
/// serves scatter alone and takes any dtype.
enum class Combiner : uint8_t { Sum, Product, Min, Max, Replace };

/// Which tensor of a convolution is computed, from the other two.
enum class ConvolutionKind : uint8_t {
  /// The output, from the image and the weight.
  Forward,
  /// The image, from the output and the weight. It is also the gradient of a forward one's image.
  Transposed,
  /// The weight, from the image and the output.
  WeightGradient,
};

int getArity(MapKind kind);

/// The result's dtype for value operands of `dtype`, or nothing if `kind` does not accept it.
std::optional<DType> getResultType(MapKind kind, DType dtype);
bool accepts(Combiner combiner, DType dtype);

/// Whether the operation costs enough that a kernel should keep its result, not compute it again.
bool isCostly(MapKind kind);

std::string toString(MapKind kind);
std::string toString(Combiner combiner);
std::string toString(ConvolutionKind kind);
std::optional<MapKind> parseMapKind(std::string_view name);
std::optional<Combiner> parseCombiner(std::string_view name);
std::optional<ConvolutionKind> parseConvolutionKind(std::string_view name);

} // namespace rushlight
