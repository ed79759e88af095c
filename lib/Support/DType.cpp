#include "rushlight/Support/DType.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

using namespace rushlight;

namespace {
struct Description {
  std::string_view name;
  int64_t bytes;
};

constexpr std::array<Description, 13> descriptions = {{{"bool", 1},
                                                       {"u8", 1},
                                                       {"i8", 1},
                                                       {"i16", 2},
                                                       {"i32", 4},
                                                       {"i64", 8},
                                                       {"f16", 2},
                                                       {"bf16", 2},
                                                       {"f32", 4},
                                                       {"f64", 8},
                                                       {"c32", 4},
                                                       {"c64", 8},
                                                       {"c128", 16}}};
} // namespace

int64_t rushlight::getByteSize(DType dtype) { return descriptions[size_t(dtype)].bytes; }

DType rushlight::getComputeType(DType dtype) {
  if (dtype == DType::C32)
    return DType::C64;
  return isHalf(dtype) ? DType::F32 : dtype;
}

DType rushlight::getComponentType(DType dtype) {
  switch (dtype) {
  case DType::C32:
    return DType::F16;
  case DType::C64:
    return DType::F32;
  case DType::C128:
    return DType::F64;
  default:
    return dtype;
  }
}

std::string rushlight::toString(DType dtype) {
  return std::string(descriptions[size_t(dtype)].name);
}

std::optional<DType> rushlight::parseDType(std::string_view name) {
  for (size_t index = 0; index < descriptions.size(); ++index)
    if (descriptions[index].name == name)
      return DType(index);
  return std::nullopt;
}

static uint16_t encodeF16(float value) {
  uint32_t bits = std::bit_cast<uint32_t>(value);
  uint32_t sign = (bits >> 16) & 0x8000;
  uint32_t magnitude = bits & 0x7fffffff;
  if (std::isnan(value))
    return sign | 0x7e00;
  if (std::fabs(value) < 0x1p-14f) // Adding 0.5 leaves the subnormal's rounded bits lowest.
    return sign | (std::bit_cast<uint32_t>(std::fabs(value) + 0.5f) & 0x7ff);
  uint32_t rounded = (magnitude + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  return sign | std::min<uint32_t>(rounded - ((127 - 15) << 10), 0x7c00);
}

static double decodeF16(uint64_t bits) {
  int exponent = int(bits >> 10) & 0x1f;
  int fraction = int(bits & 0x3ff);
  double magnitude = exponent == 0    ? std::ldexp(fraction, -24)
                     : exponent != 31 ? std::ldexp(fraction + 1024, exponent - 25)
                     : fraction       ? NAN
                                      : INFINITY;
  return bits & 0x8000 ? -magnitude : magnitude;
}

uint64_t rushlight::encodeFloat(double value, DType dtype) {
  uint32_t single = std::bit_cast<uint32_t>(float(value));
  switch (dtype) {
  case DType::F16:
    return encodeF16(float(value));
  case DType::BF16:
    return std::isnan(value) ? 0x7fc0 : (single + 0x7fff + ((single >> 16) & 1)) >> 16;
  case DType::F32:
    return single;
  default:
    return std::bit_cast<uint64_t>(value);
  }
}

double rushlight::decodeFloat(uint64_t bits, DType dtype) {
  switch (dtype) {
  case DType::F16:
    return decodeF16(bits);
  case DType::BF16:
    return std::bit_cast<float>(uint32_t(bits << 16));
  case DType::F32:
    return std::bit_cast<float>(uint32_t(bits));
  default:
    return std::bit_cast<double>(bits);
  }
}
