/// Logic, shifts and bit fields.
#include "Instructions/Lanewise.h"

#include <algorithm>

using namespace gpusim;

template <typename T>
constexpr uint32_t bitsOf = sizeof(T) * 8;

static uint64_t getLowBits(uint32_t count) {
  return count >= 64 ? ~uint64_t(0) : (uint64_t(1) << count) - 1;
}

template <typename Function>
static void decodeLogic(Decoder &decoder, Function) {
  Type type = decoder.takeType();
  Handler run = type == pred ? maskwise(Function()) : withSlot(type, []<typename T>(T) {
    return lanewise([](T a, T b) { return Function()(a, b); });
  });
  if (!decoder.is("not")) {
    decoder.emitPlain(run, {type, type, type});
    return;
  }
  decoder.expectOperands(2);
  decoder.emit(run, {decoder.write(0, type), decoder.read(1, type),
                     decoder.builder.getConstant(~uint64_t(0), type)});
}

static void decodeShift(Decoder &decoder) {
  Type type = decoder.takeType();
  Handler left = withSlot(type, []<typename T>(T) {
    return lanewise([](T a, uint32_t count) { return count < bitsOf<T> ? a << count : 0; });
  });
  Handler right = withInteger(type, []<typename T>(T) {
    return lanewise([](T a, uint32_t count) {
      return T(std::is_signed_v<T> || count < bitsOf<T> ? a >> std::min(count, bitsOf<T> - 1) : 0);
    });
  });
  decoder.emitPlain(decoder.is("shl") ? left : right, {type, type, b32});
}

template <bool IsLeft, bool Clamps>
static Handler getFunnelShift() {
  return lanewise([](uint32_t low, uint32_t high, uint32_t count) {
    uint64_t both = uint64_t(high) << 32 | low;
    count = Clamps ? std::min(count, 32U) : count % 32;
    return uint32_t(IsLeft ? both << count >> 32 : both >> count);
  });
}

static void decodeFunnelShift(Decoder &decoder) {
  decoder.require(decoder.takeType() == b32);
  bool isLeft = decoder.takeOne({"r", "l"}), clamps = decoder.takeOne({"wrap", "clamp"});
  Handler run = isLeft ? (clamps ? getFunnelShift<true, true>() : getFunnelShift<true, false>())
                       : (clamps ? getFunnelShift<false, true>() : getFunnelShift<false, false>());
  decoder.emitPlain(run, {b32, b32, b32, b32});
}

template <typename T>
static T extractField(T value, uint32_t position, uint32_t length) {
  position &= 0xff;
  length &= 0xff;
  if (length == 0)
    return 0;
  if (!std::is_signed_v<T> && position >= bitsOf<T>)
    return 0;
  position = std::min(position, bitsOf<T> - 1);
  uint32_t end = std::min(position + length, bitsOf<T>);
  return T(value << (bitsOf<T> - end)) >> (bitsOf<T> - end + position);
}

static uint32_t permuteBytes(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t result = 0;
  for (int index = 0; index < 4; ++index, selectors >>= 4) {
    uint32_t byte = (selectors & 4 ? high : low) >> (selectors & 3) * 8 & 0xff;
    result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << index * 8;
  }
  return result;
}

static uint32_t lookUpBits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row)
    result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) & -(table >> row & 1);
  return result;
}

/// `bmsk` makes a mask from a position and a width, and `szext` extends so many low bits.
static void decodeMasking(Decoder &decoder) {
  Type type = decoder.takeType();
  decoder.require(type.bits == 32);
  Handler mask = laneByLane([](const Instruction &instruction, uint32_t position, uint32_t width) {
    position = instruction.detail ? std::min(position, 32U) : position % 32;
    return uint32_t(getLowBits(instruction.detail ? width : width % 32) << position);
  });
  Handler extend = laneByLane([](const Instruction &instruction, uint32_t value, uint32_t width) {
    width = instruction.detail ? std::min(width, 32U) : width % 32;
    return instruction.type == s32 ? uint32_t(extractField(int32_t(value), 0, width))
                                   : extractField(value, 0, width);
  });
  Instruction &instruction =
      decoder.emitPlain(decoder.is("bmsk") ? mask : extend, {type, b32, b32});
  instruction.detail = decoder.takeOne({"wrap", "clamp"});
}

static bool decodeField(Decoder &decoder) {
  if (decoder.is("bmsk") || decoder.is("szext")) {
    decodeMasking(decoder);
  } else if (decoder.is("bfe")) {
    Type type = decoder.takeType();
    Handler run = withInteger(type, []<typename T>(T) {
      return lanewise([](T a, uint32_t at, uint32_t bits) { return extractField(a, at, bits); });
    });
    decoder.emitPlain(run, {type, type, b32, b32});
  } else if (decoder.is("bfi")) {
    Type type = decoder.takeType();
    Handler run = withSlot(type, []<typename T>(T) {
      return laneByLane([](const Instruction &, T field, T base, uint8_t at, uint8_t bits) {
        return at >= bitsOf<T> ? base : T(base ^ ((base ^ field << at) & getLowBits(bits) << at));
      });
    });
    decoder.emitPlain(run, {type, type, type, b32, b32});
  } else if (decoder.is("prmt")) {
    decoder.require(decoder.takeType() == b32);
    decoder.emitPlain(
        lanewise([](uint32_t a, uint32_t b, uint32_t c) { return permuteBytes(a, b, c); }),
        {b32, b32, b32, b32});
  } else if (decoder.is("lop3")) {
    decoder.require(decoder.takeType() == b32);
    decoder.emitPlain(lanewise([](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
                        return lookUpBits(a, b, c, table);
                      }),
                      {b32, b32, b32, b32, b32});
  } else {
    return false;
  }
  return true;
}

static void decodeBitSearch(Decoder &decoder) {
  Type type = decoder.takeType();
  Handler run = withInteger(type, []<typename T>(T) {
    return laneByLane([](const Instruction &instruction, T a) {
      auto bits = std::make_unsigned_t<T>(a < 0 ? ~a : a);
      uint32_t zeros = std::countl_zero(bits);
      return bits == 0 ? ~0U : instruction.detail ? zeros : bitsOf<T> - 1 - zeros;
    });
  });
  decoder.emitPlain(run, {b32, type}).detail = decoder.take("shiftamt");
}

static bool decodeCount(Decoder &decoder) {
  if (decoder.is("popc") || decoder.is("clz")) {
    Type type = decoder.takeType();
    Handler run = withSlot(type, [&]<typename T>(T) {
      return decoder.is("popc") ? lanewise([](T a) { return std::popcount(a); })
                                : lanewise([](T a) { return std::countl_zero(a); });
    });
    decoder.emitPlain(run, {b32, type});
  } else if (decoder.is("brev")) {
    Type type = decoder.takeType();
    Handler run = withSlot(type, []<typename T>(T) {
      return laneByLane([](const Instruction &, T a) {
        T reversed = 0;
        for (uint32_t bit = 0; bit < bitsOf<T>; ++bit)
          reversed = reversed << 1 | (a >> bit & 1);
        return reversed;
      });
    });
    decoder.emitPlain(run, {type, type});
  } else if (decoder.is("bfind")) {
    decodeBitSearch(decoder);
  } else {
    return false;
  }
  return true;
}

bool gpusim::decodeBitwise(Decoder &decoder) {
  if (decoder.is("and"))
    decodeLogic(decoder, std::bit_and());
  else if (decoder.is("or"))
    decodeLogic(decoder, std::bit_or());
  else if (decoder.is("xor") || decoder.is("not"))
    decodeLogic(decoder, std::bit_xor());
  else if (decoder.is("shl") || decoder.is("shr"))
    decodeShift(decoder);
  else if (decoder.is("shf"))
    decodeFunnelShift(decoder);
  else
    return decodeField(decoder) || decodeCount(decoder);
  return true;
}
