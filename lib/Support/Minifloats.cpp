#include "rushlight/Support/Minifloats.h"

#include <algorithm>
#include <cmath>

using namespace rushlight;

Float8Format Float8Format::of(DType dtype) {
  switch (dtype) {
  case DType::F8E4M3FN:
    return {.mantissaBits = 3, .bias = 7, .overflow = 0x7e, .nan = 0x7f};
  case DType::F8E5M2:
    return {.mantissaBits = 2, .bias = 15, .overflow = 0x7c, .nan = 0x7f};
  case DType::F8E4M3FNUZ:
    return {.mantissaBits = 3, .bias = 8, .overflow = signBit, .nan = signBit};
  default:
    return {.mantissaBits = 2, .bias = 16, .overflow = signBit, .nan = signBit};
  }
}

static constexpr int exponentBias = 127, exponentNaN = 255;

/// The nearest power of two, and the greater one at a tie.
static uint8_t encodeExponent(double magnitude) {
  if (!std::isfinite(magnitude))
    return exponentNaN;
  return magnitude == 0 ? 0 : std::max(std::ilogb(magnitude / 0.75) + exponentBias, 0);
}

uint8_t rushlight::encodeFloat8(float value, DType dtype) {
  double magnitude = std::abs(value);
  if (dtype == DType::F8E8M0FNU)
    return encodeExponent(magnitude);
  Float8Format format = Float8Format::of(dtype);
  int code = std::isnan(value) ? format.nan : format.overflow;
  if (std::isfinite(value)) {
    int exponent = std::max(magnitude == 0 ? -format.bias : std::ilogb(magnitude), 1 - format.bias);
    int steps = int(std::nearbyint(std::ldexp(magnitude, format.mantissaBits - exponent)));
    code = std::min(((exponent + format.bias - 1) << format.mantissaBits) + steps, format.overflow);
  }
  bool isSigned = std::signbit(value) && (code != 0 || format.hasNegativeZero());
  return isSigned ? code | Float8Format::signBit : code;
}

float rushlight::decodeFloat8(uint8_t bits, DType dtype) {
  if (dtype == DType::F8E8M0FNU)
    return bits == exponentNaN ? NAN : std::ldexp(1.0F, bits - exponentBias);
  Float8Format format = Float8Format::of(dtype);
  int code = bits & ~Float8Format::signBit, exponent = std::max(code >> format.mantissaBits, 1);
  if (bits == format.nan || code > format.overflow)
    return NAN;
  float steps = float(code - ((exponent - 1) << format.mantissaBits));
  float magnitude = dtype == DType::F8E5M2 && code == format.overflow
                        ? INFINITY
                        : std::ldexp(steps, exponent - format.bias - format.mantissaBits);
  return bits == code ? magnitude : -magnitude;
}
