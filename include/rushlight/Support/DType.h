#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rushlight {

/// Element types. A Bool is one byte; complex types are named by their total bits, as in PyTorch.
enum class DType : uint8_t {
  Bool,
  U8,
  I8,
  I16,
  I32,
  I64,
  F16,
  BF16,
  F32,
  F64,
  C32,
  C64,
  C128,
  // Minifloats, which are one byte each. The last holds two numbers.
  F8E4M3FN,
  F8E5M2,
  F8E4M3FNUZ,
  F8E5M2FNUZ,
  F8E8M0FNU,
  F4E2M1FNx2,
};

inline bool isInteger(DType dtype) { return dtype >= DType::U8 && dtype <= DType::I64; }
/// Minifloats do not count: they are only stored, moved and converted.
inline bool isFloat(DType dtype) { return dtype >= DType::F16 && dtype <= DType::F64; }
inline bool isComplex(DType dtype) { return dtype >= DType::C32 && dtype <= DType::C128; }
inline bool isMinifloat(DType dtype) { return dtype >= DType::F8E4M3FN; }
inline bool isHalf(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
inline bool isByte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }
inline bool isIntegerOrBool(DType dtype) { return dtype <= DType::I64; }

int64_t getByteSize(DType dtype);

/// The type that arithmetic on `dtype` is done in: half precision widens to f32.
DType getComputeType(DType dtype);

/// The type of each part of a complex number; any other type is returned as it is.
DType getComponentType(DType dtype);

/// `bool`, `u8`, `i64`, `bf16`, `c64` and so on.
std::string toString(DType dtype);
std::optional<DType> parseDType(std::string_view name);

/// Conversions between a value and the bits of one element of a real floating-point type.
/// Narrowing rounds to nearest even, through f32 for the half types, as PyTorch does.
uint64_t encodeFloat(double value, DType dtype);
double decodeFloat(uint64_t bits, DType dtype);

} // namespace rushlight
