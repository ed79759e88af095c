#include "Instructions/Numbers.h"

#include <algorithm>

using namespace gpusim;

namespace {

struct Format {
  int exponentBits, fractionBits;
  /// The unused bits at the low end.
  int padding = 0;

  uint64_t getSign(bool isNegative) const {
    return uint64_t(isNegative) << (exponentBits + fractionBits);
  }
  uint64_t getInfinity() const { return ((uint64_t(1) << exponentBits) - 1) << fractionBits; }
};

} // namespace

static Format getFormat(Type type) {
  if (type.kind != Type::Float)
    return type == tf32 ? Format{8, 10, 13} : Format{8, 7};
  return type.bits == 16 ? Format{5, 10} : type.bits == 32 ? Format{8, 23} : Format{11, 52};
}

double gpusim::decodeNumber(uint64_t bits, Type type) {
  if (type.bits == 16)
    return withHalf(type, [&](auto format) { return format.widen(bits); });
  return type.isWide() ? std::bit_cast<double>(bits) : std::bit_cast<float>(uint32_t(bits));
}

uint64_t gpusim::encodeNumber(bool isNegative, uint64_t magnitude, int exponent, Type type,
                              Rounding rounding) {
  Format format = getFormat(type);
  if (magnitude == 0)
    return format.getSign(isNegative) << format.padding;
  int zeros = std::countl_zero(magnitude), bias = (1 << (format.exponentBits - 1)) - 1;
  int biased = std::min(exponent + 63 - zeros + bias, 2 * bias + 1);
  int dropped = 63 - format.fractionBits + std::max(0, 1 - biased);
  __uint128_t split = __uint128_t(magnitude << zeros) << 64 >> std::min(dropped, 127);
  auto kept = uint64_t(split >> 64), rest = uint64_t(split);

  constexpr uint64_t half = uint64_t(1) << 63;
  bool isNearest = rounding == Rounding::Nearest || rounding == Rounding::Away;
  bool isOutward = rounding == (isNegative ? Rounding::Down : Rounding::Up);
  bool breaksTieUp = rounding == Rounding::Away || kept & 1;
  bool increments = isNearest ? rest > half || (rest == half && breaksTieUp) : isOutward && rest;
  // The leading bit of `kept` adds one to the exponent.
  uint64_t bits = (uint64_t(std::max(biased - 1, 0)) << format.fractionBits) + kept + increments;
  bits = std::min(bits, format.getInfinity() - (isNearest || isOutward ? 0 : 1));
  return (format.getSign(isNegative) | bits) << format.padding;
}

uint64_t gpusim::encodeNumber(double value, Type type, Rounding rounding) {
  if (type.isWide())
    return std::bit_cast<uint64_t>(value);
  Format format = getFormat(type);
  if (std::isnan(value))
    return (format.getSign(true) - 1) << format.padding;
  if (std::isinf(value))
    return (format.getSign(value < 0) | format.getInfinity()) << format.padding;
  auto bits = std::bit_cast<uint64_t>(value);
  int biased = bits >> 52 & 0x7ff;
  uint64_t magnitude = bits << 12 >> 12 | uint64_t(biased != 0) << 52;
  return encodeNumber(bits >> 63, magnitude, std::max(biased, 1) - 1075, type, rounding);
}
