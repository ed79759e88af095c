/// The formats of floats.
#pragma once

#include "Machine/Kernel.h"

#include <cmath>

namespace gpusim {

/// The GPU's operations give this NaN, whichever they were given.
inline float canonicalize(float value) {
  return value != value ? std::bit_cast<float>(0x7fffffff) : value;
}
inline double canonicalize(double value) { return value; }

struct Half {
  static float widen(uint16_t bits) { return std::bit_cast<_Float16>(bits); }
  static uint16_t narrow(float value) {
    return value != value ? 0x7fff : std::bit_cast<uint16_t>(_Float16(value));
  }
};

struct BrainHalf {
  static float widen(uint16_t bits) { return std::bit_cast<float>(uint32_t(bits) << 16); }
  static uint16_t narrow(float value) {
    auto bits = std::bit_cast<uint32_t>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

template <typename Make>
auto withHalf(Type type, const Make &make) {
  return type.kind == Type::BrainFloat ? make(BrainHalf()) : make(Half());
}

/// These are slow, but serve every format and rounding. They work on one element.
double decodeNumber(uint64_t bits, Type type);
uint64_t encodeNumber(double value, Type type, Rounding rounding = Rounding::Nearest);
/// The value is `magnitude * 2^exponent`.
uint64_t encodeNumber(bool isNegative, uint64_t magnitude, int exponent, Type type,
                      Rounding rounding);

} // namespace gpusim
