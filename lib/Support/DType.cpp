#include "rushlight/Support/DType.h"

#include "rushlight/Support/Minifloats.h"

#include <array>
#include <bit>
#include <cmath>

using namespace rushlight;

// GCC 12 has `_Float16` in C++ only for x86.
#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

namespace {
struct Description {
  std::string_view name;
  int64_t bytes;
};

constexpr auto descriptions = std::to_array<Description>({
    {"bool", 1},       {"u8", 1},         {"i8", 1},        {"i16", 2},        {"i32", 4},
    {"i64", 8},        {"f16", 2},        {"bf16", 2},      {"f32", 4},        {"f64", 8},
    {"c32", 4},        {"c64", 8},        {"c128", 16},     {"f8E4M3FN", 1},   {"f8E5M2", 1},
    {"f8E4M3FNUZ", 1}, {"f8E5M2FNUZ", 1}, {"f8E8M0FNU", 1}, {"f4E2M1FNx2", 1},
});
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

uint64_t rushlight::encodeFloat(double value, DType dtype) {
  if (isFloat8(dtype))
    return encodeFloat8(float(value), dtype);
  uint32_t single = std::bit_cast<uint32_t>(float(value));
  switch (dtype) {
  case DType::F16:
    return std::bit_cast<uint16_t>(Half(float(value)));
  case DType::BF16: // The upper half of the f32, rounded to nearest even.
    return std::isnan(value) ? 0x7fc0 : (single + 0x7fff + ((single >> 16) & 1)) >> 16;
  case DType::F32:
    return single;
  default:
    return std::bit_cast<uint64_t>(value);
  }
}

double rushlight::decodeFloat(uint64_t bits, DType dtype) {
  if (isFloat8(dtype))
    return decodeFloat8(bits, dtype);
  switch (dtype) {
  case DType::F16:
    return float(std::bit_cast<Half>(uint16_t(bits)));
  case DType::BF16:
    return std::bit_cast<float>(uint32_t(bits << 16));
  case DType::F32:
    return std::bit_cast<float>(uint32_t(bits));
  default:
    return std::bit_cast<double>(bits);
  }
}
