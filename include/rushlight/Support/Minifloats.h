/// The bits of the 8-bit floats.
#pragma once

#include "rushlight/Support/DType.h"

namespace rushlight {

/// The minifloats that hold one number each. They convert to and from f32, as half precision does.
inline bool isFloat8(DType dtype) { return isMinifloat(dtype) && dtype != DType::F4E2M1FNx2; }

/// A format with a sign, subnormal numbers and seven bits of magnitude. That is every 8-bit float
/// but f8E8M0FNU, which is the exponent of an f32 and has 255 for NaN.
struct Float8Format {
  static Float8Format of(DType dtype);

  /// The others take the code of -0 for their only NaN.
  bool hasNegativeZero() const { return nan != signBit; }

  static constexpr int signBit = 0x80;
  int mantissaBits, bias;
  /// The code that PyTorch gives a magnitude beyond the greatest: that one, infinity, or NaN.
  int overflow;
  int nan;
};

/// `encodeFloat` and `decodeFloat` for the 8-bit floats.
uint8_t encodeFloat8(float value, DType dtype);
float decodeFloat8(uint8_t bits, DType dtype);

} // namespace rushlight
