/// The instruction `cvt`.
#include "Instructions/Lanewise.h"
#include "Instructions/Numbers.h"

#include <algorithm>

using namespace gpusim;

/// Reads the low bits as a value of that type.
static uint64_t extend(uint64_t bits, Type type) {
  int spare = 64 - type.bits;
  return type.kind == Type::Signed ? uint64_t(int64_t(bits << spare) >> spare)
                                   : bits << spare >> spare;
}

static __int128_t getValue(uint64_t bits, Type type) {
  bits = extend(bits, type);
  return type.kind == Type::Signed ? __int128_t(int64_t(bits)) : __int128_t(bits);
}

static uint64_t saturate(__int128_t value, Type type) {
  bool isSigned = type.kind == Type::Signed;
  __int128_t limit = __int128_t(1) << (type.bits - isSigned);
  return std::clamp(value, isSigned ? -limit : 0, limit - 1);
}

static double roundToWhole(double value, Rounding rounding) {
  return rounding == Rounding::Nearest ? std::nearbyint(value)
         : rounding == Rounding::Zero  ? std::trunc(value)
         : rounding == Rounding::Down  ? std::floor(value)
                                       : std::ceil(value);
}

/// `detail` says that it rounds to a whole number. An integer saturates.
static uint64_t convert(const Instruction &instruction, uint64_t bits) {
  Type to = instruction.type, from = instruction.sourceType;
  if (!from.isFloat()) {
    __int128_t value = getValue(bits, from);
    if (to.isFloat())
      return encodeNumber(value < 0, value < 0 ? -value : value, 0, to, instruction.rounding);
    return saturate(value, to);
  }
  double value = decodeNumber(bits, from);
  if (instruction.detail)
    value = roundToWhole(value, instruction.rounding);
  if (to.isFloat())
    return encodeNumber(value, to, instruction.rounding);
  if (std::isnan(value))
    return from.isWide() || to.isWide() ? extend(uint64_t(1) << (to.bits - 1), to) : 0;
  return saturate(std::abs(value) < 0x1p62 ? int64_t(value)
                                           : __int128_t(std::clamp(value, -0x1p64, 0x1p64)),
                  to);
}

static void convertEach(Warp &warp, const Instruction &instruction, Mask lanes) {
  forEachLane(lanes, [&](int lane) {
    uint64_t bits = warp.read(instruction.operands[1], lane, instruction.isSourceWide);
    warp.writeLane(instruction.operands[0], lane, convert(instruction, bits), instruction.isWide);
  });
}

template <typename To, typename From>
static void convertIntegers(Warp &warp, const Instruction &instruction, Mask lanes) {
  Type to = instruction.type, from = instruction.sourceType;
  warp.fill(instruction.operands[0], lanes, [&](int lane) {
    return To(extend(extend(warp.read<From>(instruction.operands[1], lane), from), to));
  });
}

/// The common conversions that round to the nearest, or are exact.
static Handler findQuickConversion(Type to, Type from) {
  if (to == f32 && from.isFloat() && from.bits == 16)
    return withHalf(from, []<typename Format>(Format) {
      return lanewise([](uint32_t a) { return Format::widen(a); });
    });
  if (from == f32 && to.isFloat() && to.bits == 16)
    return withHalf(to, []<typename Format>(Format) {
      return lanewise([](float a) { return uint32_t(Format::narrow(a)); });
    });
  if (to != f32 && to != f64)
    return nullptr;
  return withFloat(to, [&]<typename To>(To) -> Handler {
    auto make = []<typename From>(From) {
      return lanewise([](From a) { return canonicalize(To(a)); });
    };
    if (from.isFloat())
      return from.bits > 16 ? withFloat(from, make) : nullptr;
    return from.bits > 8 ? withInteger(from, make) : nullptr;
  });
}

namespace {

class Conversion {
public:
  explicit Conversion(Decoder &decoder)
      : decoder(decoder), to(decoder.takeType()), from(decoder.takeType()),
        flushes(decoder.take("ftz")), saturates(decoder.take("sat")) {
    std::optional<Rounding> stated = decoder.takeRounding();
    if (int whole = decoder.takeAny({"rni", "rzi", "rmi", "rpi"}); whole >= 0) {
      decoder.require(!stated && from.isFloat());
      stated = Rounding(whole);
      isWhole = true;
    } else if (to == tf32 && decoder.take("rna")) {
      stated = Rounding::Away;
    }
    bool isExact = to.isFloat() ? from.isFloat() && to.bits >= from.bits : !from.isFloat();
    decoder.require((stated || isExact) && from.count == 1);
    decoder.require(isWhole || to.isFloat() || !from.isFloat());
    rounding = stated.value_or(Rounding::Nearest);
  }

  void decode() {
    decoder.expectOperands(to.count + 1);
    Type storage = decoder.getStorage(decoder.getTerm(0), to);
    Operand result = decoder.write(0, storage);
    if (to.count == 1) {
      emit(result, storage, 1);
    } else {
      Operand high = decoder.builder.getScratch(1, b32), low = decoder.builder.getScratch(2, b32);
      emit(high, b32, 1);
      emit(low, b32, 2);
      decoder.emit(lanewise([](uint32_t a, uint32_t b) { return a << 16 | (b & 0xffff); }),
                   {result, high, low});
    }
    flushResult(decoder, flushes && to == f32, result, to);
    saturateResult(decoder, saturates && to.isFloat(), result, to);
    rectifyResult(decoder, decoder.take("relu"), result, to);
  }

private:
  Handler choose(Type resultStorage, Type sourceStorage) const {
    if (!to.isFloat() && !from.isFloat() && !saturates)
      return withSlot(resultStorage, [&]<typename To>(To) -> Handler {
        return sourceStorage.isWide() ? convertIntegers<To, uint64_t>
                                      : convertIntegers<To, uint32_t>;
      });
    bool isPlain = !isWhole && rounding == Rounding::Nearest &&
                   resultStorage.isWide() == to.isWide() && sourceStorage.isWide() == from.isWide();
    Handler quick = isPlain ? findQuickConversion(to, from) : nullptr;
    return quick ? quick : convertEach;
  }

  void emit(Operand result, Type resultStorage, size_t position) {
    Type storage = decoder.getStorage(decoder.getTerm(position), from);
    Operand source =
        flushSource(decoder, flushes && from == f32, decoder.read(position, storage), from, 0);
    Instruction &instruction = decoder.emit(choose(resultStorage, storage), {result, source});
    instruction.type = to;
    instruction.sourceType = from;
    instruction.rounding = rounding;
    instruction.detail = isWhole;
    instruction.isWide = resultStorage.isWide();
    instruction.isSourceWide = storage.isWide();
  }

  Decoder &decoder;
  Type to, from;
  bool flushes, saturates, isWhole = false;
  Rounding rounding;
};

} // namespace

bool gpusim::decodeConversion(Decoder &decoder) {
  if (!decoder.is("cvt"))
    return false;
  Conversion(decoder).decode();
  return true;
}
