/// ONNX's element types, and the conversions between them.
#include "Definition.h"

#include "rushlight/Ops/PackedBits.h"
#include "rushlight/Support/Minifloats.h"

#include <array>
#include <cmath>

namespace rushlight::ops::onnx {

using CodedDType = std::pair<int64_t, DType>;

static constexpr int64_t stringCode = 8;
static constexpr auto dtypeCodes = std::to_array<CodedDType>({
    {1, DType::F32},
    {2, DType::U8},
    {3, DType::I8},
    {5, DType::I16},
    {6, DType::I32},
    {7, DType::I64},
    {9, DType::Bool},
    {10, DType::F16},
    {11, DType::F64},
    {14, DType::C64},
    {15, DType::C128},
    {16, DType::BF16},
    {17, DType::F8E4M3FN},
    {18, DType::F8E4M3FNUZ},
    {19, DType::F8E5M2},
    {20, DType::F8E5M2FNUZ},
    {24, DType::F8E8M0FNU},
});

static constexpr auto heldTypes = std::to_array<HeldType>({
    {UInt16, "ui16", DType::I32, 16, false},
    {UInt32, "ui32", DType::I64, 32, false},
    {UInt64, "ui64", DType::I64, 64, false},
    {UInt4, "ui4", DType::U8, 4, false},
    {Int4, "si4", DType::I8, 4, true},
    {UInt2, "ui2", DType::U8, 2, false},
    {Int2, "si2", DType::I8, 2, true},
    {Float4, "f4E2M1FN", DType::F8E4M3FN, 4, true},
});

std::span<const HeldType> listHeldTypes() { return heldTypes; }

static const HeldType *findHeldType(int64_t code) {
  auto found = std::ranges::find(heldTypes, code, &HeldType::code);
  return found == heldTypes.end() ? nullptr : &*found;
}

DType decodeElementType(int64_t code) {
  if (const HeldType *held = findHeldType(code))
    return held->carrier;
  if (auto found = std::ranges::find(dtypeCodes, code, &CodedDType::first);
      found != dtypeCodes.end())
    return found->second;
  if (code == stringCode)
    fail(ErrorKind::Unsupported, "tensors of strings are not supported");
  fail(ErrorKind::Unsupported, "the element type with code {} is not supported", code);
}

std::optional<int64_t> encodeElementType(DType dtype) {
  auto found = std::ranges::find(dtypeCodes, dtype, &CodedDType::second);
  return found == dtypeCodes.end() ? std::nullopt : std::optional(found->first);
}

int64_t getElementCode(const Tensor &tensor) {
  if (const HeldType *held = getTracer().findHeldType(tensor))
    return held->code;
  if (std::optional<int64_t> code = encodeElementType(tensor.getDType()))
    return *code;
  fail("ONNX has no element type like {}", tensor.getDType());
}

Tensor holdAs(const Tensor &tensor, int64_t code) {
  RUSHLIGHT_ASSERT(tensor.getDType() == decodeElementType(code));
  return getTracer().withHeldType(tensor, findHeldType(code));
}

static int64_t getLeast(const HeldType &type) {
  return type.isSigned ? -(int64_t(1) << (type.bits - 1)) : 0;
}

/// The nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with its sign. The format has no NaN.
static Tensor roundToFloat4(const Tensor &tensor) {
  Tensor x = tensor.to(DType::F32), magnitude = abs(x);
  Tensor step = where(magnitude < 2, 0.5, where(magnitude < 4, 1.0, 2.0)).to(DType::F32);
  Tensor rounded = ops::apply(MapKind::RoundEven, {clamp(x, -6, 6) / step}) * step;
  return where(isNaN(x), 0, rounded);
}

Tensor guardCarriers(const Tensor &carriers, const HeldType &type) {
  if (type.code == Float4)
    return guardAll(carriers.to(DType::F32),
                    equal(roundToFloat4(carriers), carriers.to(DType::F32)),
                    makeMessage("{} cannot hold {} of these elements", type.name))
        .to(type.carrier);
  if (type.code == UInt64)
    return guard(carriers, carriers >= 0,
                 {"a ui64 must be less than 2^63, but one has the bits of the i64 {}"});
  int64_t least = getLeast(type), greatest = least + (int64_t(1) << type.bits) - 1;
  return guard(carriers, (carriers >= least) & (carriers <= greatest),
               makeMessage("{} cannot hold {}", type.name));
}

Tensor wrapCarriers(const Tensor &carriers, const HeldType &type) {
  if (type.code == UInt64)
    return guardCarriers(carriers, type);
  int64_t least = getLeast(type), mask = (int64_t(1) << type.bits) - 1;
  return least == 0 ? carriers & mask : ((carriers - least) & mask) + least;
}

Tensor decodeStored(const Tensor &stored, const HeldType &type, const Shape &sizes, bool isPacked) {
  bool isFloat4 = type.code == Float4;
  Tensor codes =
      isPacked ? unpackBits(stored, type.bits, type.isSigned && !isFloat4, sizes) : stored;
  if (!isFloat4)
    return isPacked ? codes : wrapCarriers(codes.to(type.carrier), type);
  // Two bits of exponent and one of mantissa, below the sign.
  Tensor low = (codes & 7).to(DType::F32);
  Tensor magnitude = where(low <= 4, low * 0.5, where(low <= 6, low - 2, 6));
  return where(equal(codes & 8, 0), magnitude, -magnitude).to(type.carrier);
}

static float getGreatest(DType dtype) {
  Float8Format format = Float8Format::of(dtype);
  float atOverflow = decodeFloat8(format.overflow, dtype);
  return std::isfinite(atOverflow) ? atOverflow : decodeFloat8(format.overflow - 1, dtype);
}

static Tensor roundToFloat8(const Tensor &tensor, DType dtype, bool saturates) {
  Tensor x = tensor.to(DType::F32);
  double greatest = getGreatest(dtype);
  if (saturates)
    return clamp(x, -greatest, greatest).to(dtype);
  // PyTorch's conversion to this one type saturates. Half a step more still rounds down.
  constexpr double halfStep = 16;
  if (dtype == DType::F8E4M3FN)
    x = where(abs(x) > greatest + halfStep, std::nan(""), x);
  return x.to(dtype);
}

/// f8E8M0FNU is the exponent of an f32, with 255 for NaN.
static Tensor roundToPowerOfTwo(const Tensor &tensor, bool saturates, const std::string &mode) {
  require(mode == "up" || mode == "down" || mode == "nearest",
          "expected the round_mode up, down or nearest, got '{}'", mode);
  constexpr int64_t one = 1 << 23, least = one / 2, nanCode = 255;
  Tensor x = tensor.to(DType::F32).copy();
  Tensor bits = bitcast(x, DType::I32, x.getSizes(), x.getLayout()).to(DType::I64) & 0x7fffffff;
  int64_t carry = mode == "up" ? one - 1 : mode == "nearest" ? one / 2 : 0;
  // The least value is a subnormal f32, so the middle between it and the next lies elsewhere.
  int64_t lastOfLeast = mode == "up" ? least : mode == "nearest" ? least + least / 2 - 1 : one - 1;
  Tensor code =
      where(bits <= lastOfLeast, 0, ops::apply(MapKind::ShiftRight, {bits + carry, Operand(23)}));
  code = saturates ? minimum(code, nanCode - 1) : where(bits < least, nanCode, code);
  Tensor bytes = where(isNaN(x), nanCode, minimum(code, nanCode)).to(DType::U8).copy();
  return bitcast(bytes, DType::F8E8M0FNU, bytes.getSizes(), bytes.getLayout());
}

static Tensor truncateTo(const Tensor &tensor, const HeldType &type) {
  Tensor whole = tensor.to(DType::I64), wrapped = wrapCarriers(whole, type);
  // A float that is out of range is undefined, and ONNX's reference gives 0 for the smallest types.
  if (type.bits < 8 && !isIntegerOrBool(tensor.getDType()))
    wrapped = where(equal(wrapped, whole), whole, 0);
  return wrapped.to(type.carrier);
}

static Tensor cast(const Tensor &input, int64_t code, bool saturates, const std::string &mode) {
  DType dtype = decodeElementType(code);
  if (getElementCode(input) == code)
    return input;
  const HeldType *held = findHeldType(code);
  Tensor result;
  if (code == Float4)
    result = roundToFloat4(input).to(dtype);
  else if (held)
    result = truncateTo(input, *held);
  else if (dtype == DType::F8E8M0FNU)
    result = roundToPowerOfTwo(input, saturates, mode);
  else
    result = isFloat8(dtype) ? roundToFloat8(input, dtype, saturates) : input.to(dtype);
  return holdAs(result, code);
}

Tensor convertElements(const Tensor &tensor, int64_t code, bool saturates) {
  return cast(tensor, code, saturates, "up");
}

static Tensor castLike(const Tensor &input, const Tensor &target, bool saturates,
                       const std::string &mode) {
  return cast(input, getElementCode(target), saturates, mode);
}

template <>
void registerFamily<"Casts">(Registry &ops) {
  ops.add(6, "Cast(Tensor input, *, int to, bool saturate=1, str round_mode=\"up\")", cast);
  ops.add(15,
          "CastLike(Tensor input, Tensor target_type, *, bool saturate=1, str round_mode=\"up\")",
          castLike);
}

} // namespace rushlight::ops::onnx
