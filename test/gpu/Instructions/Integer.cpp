/// Arithmetic on integers.
#include "Instructions/Lanewise.h"

#include <algorithm>

using namespace gpusim;

/// A type that holds any product.
template <typename T>
using Product =
    std::conditional_t<std::is_signed_v<T>, std::conditional_t<sizeof(T) == 8, __int128_t, int64_t>,
                       std::conditional_t<sizeof(T) == 8, __uint128_t, uint64_t>>;

/// Applies a function to a register's one integer, or to each of its pair.
template <typename Function>
static Handler onElements(Type type, Function) {
  return withInteger(type, []<typename T>(T) {
    if constexpr (sizeof(T) == 2)
      return lanewise([](uint32_t a, uint32_t b) {
        return uint16_t(Function()(T(a), T(b))) | uint32_t(Function()(T(a >> 16), T(b >> 16)))
                                                      << 16;
      });
    else
      return lanewise([](T a, T b) { return T(Function()(a, b)); });
  });
}

/// Its operands are the result, the carry out, two sources, and the carry in. `detail` says that it
/// subtracts, and that the carries are borrows.
template <typename T>
static void addWithCarry(Warp &warp, const Instruction &instruction, Mask lanes) {
  const auto &operands = instruction.operands;
  forEachLane(lanes, [&](int lane) {
    Product<T> a = warp.read<T>(operands[2], lane), b = warp.read<T>(operands[3], lane);
    b += warp.read<uint32_t>(operands[4], lane) & 1;
    Product<T> sum = instruction.detail ? a - b : a + b;
    warp.writeLane(operands[0], lane, sum, sizeof(T) == 8);
    warp.writeLane(operands[1], lane, sum >> sizeof(T) * 8 & 1, false);
  });
}

/// Emits the sum or difference of `first` and the statement's last operand.
static void emitSum(Decoder &decoder, Type type, Operand first) {
  KernelBuilder &builder = decoder.builder;
  Operand result = decoder.write(0, type), last = decoder.read(decoder.countOperands() - 1, type);
  bool subtracts = decoder.name.starts_with("sub"), readsCarry = decoder.name.ends_with('c');
  if (type.count == 2) {
    decoder.emit(onElements(type, std::plus()), {result, first, last});
  } else if (bool writesCarry = decoder.take("cc"); writesCarry || readsCarry) {
    Operand out = writesCarry ? builder.getCarry() : builder.getScratch(1, b32);
    Operand in = readsCarry ? builder.getCarry() : builder.getConstant(0, b32);
    Handler run = type.isWide() ? addWithCarry<uint64_t> : addWithCarry<uint32_t>;
    decoder.emit(run, {result, out, first, last, in}).detail = subtracts;
  } else if (type == s32 && decoder.take("sat")) {
    Handler run = laneByLane([](const Instruction &instruction, int32_t a, int32_t b) {
      int64_t sum = instruction.detail ? int64_t(a) - b : int64_t(a) + b;
      return int32_t(std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX));
    });
    decoder.emit(run, {result, first, last}).detail = subtracts;
  } else {
    Handler run = withSlot(type, [&]<typename T>(T) {
      return subtracts ? lanewise([](T a, T b) { return a - b; })
                       : lanewise([](T a, T b) { return a + b; });
    });
    decoder.emit(run, {result, first, last});
  }
}

enum class ProductPart { Low, High, Wide };

static Handler getProduct(Type type, ProductPart part) {
  if (part == ProductPart::Low)
    return withSlot(type, []<typename T>(T) { return lanewise([](T a, T b) { return a * b; }); });
  return withInteger(type, [&]<typename T>(T) {
    using Wide = std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t>;
    if (part == ProductPart::Wide)
      return lanewise([](T a, T b) { return Wide(Product<T>(a) * b); });
    return lanewise([](T a, T b) { return T(Product<T>(a) * b >> sizeof(T) * 8); });
  });
}

static void decodeProduct(Decoder &decoder, Type type) {
  auto part = ProductPart(decoder.takeOne({"lo", "hi", "wide"}));
  decoder.require(part != ProductPart::Wide || !type.isWide());
  Type result = {type.kind, uint8_t(part == ProductPart::Wide ? type.bits * 2 : type.bits)};
  Handler run = getProduct(type, part);
  if (decoder.name.ends_with("24")) {
    decoder.require(type.bits == 32 && part == ProductPart::Low);
    run = type == s32
              ? lanewise([](int32_t a, int32_t b) { return (a << 8 >> 8) * (b << 8 >> 8); })
              : lanewise([](uint32_t a, uint32_t b) { return (a << 8 >> 8) * (b << 8 >> 8); });
  }
  if (decoder.name.starts_with("mul")) {
    decoder.emitPlain(run, {result, type, type});
    return;
  }
  decoder.expectOperands(4);
  Operand product = decoder.builder.getScratch(0, result);
  decoder.emit(run, {product, decoder.read(1, type), decoder.read(2, type)});
  emitSum(decoder, result, product);
}

/// PTX leaves the result of dividing by zero open. Here it is all ones.
static Handler getDivision(Type type, bool isRemainder) {
  return withInteger(type, [&]<typename T>(T) {
    if (isRemainder)
      return laneByLane([](const Instruction &, T a, T b) {
        return T(b == 0 ? -1 : std::is_signed_v<T> && b == T(-1) ? 0 : a % b);
      });
    return laneByLane([](const Instruction &, T a, T b) {
      return T(b == 0 ? -1 : std::is_signed_v<T> && b == T(-1) ? -a : a / b);
    });
  });
}

static void decodeDotProduct(Decoder &decoder) {
  Type left = decoder.takeType(), right = decoder.takeType();
  auto choose = [&](auto a, auto b) {
    using A = decltype(a);
    using B = decltype(b);
    return lanewise([](uint32_t first, uint32_t second, uint32_t sum) {
      for (int shift = 0; shift < 32; shift += 8)
        sum += A(first >> shift) * B(second >> shift);
      return sum;
    });
  };
  auto chooseRight = [&](auto a) {
    return right == s32 ? choose(a, int8_t(0)) : choose(a, uint8_t(0));
  };
  decoder.emitPlain(left == s32 ? chooseRight(int8_t()) : chooseRight(uint8_t()),
                    {b32, b32, b32, b32});
}

static Type takeIntegerType(Decoder &decoder, bool allowsPairs = false) {
  Type type = decoder.takeType();
  decoder.require(allowsPairs || type.count == 1);
  decoder.require((type.kind == Type::Signed || type.kind == Type::Unsigned) && type.bits > 8);
  return type;
}

static void decodeExtremum(Decoder &decoder) {
  Type type = takeIntegerType(decoder, /*allowsPairs=*/true);
  Handler greater = onElements(type, [](auto a, auto b) { return a > b ? a : b; });
  Handler lesser = onElements(type, [](auto a, auto b) { return a < b ? a : b; });
  Operand result =
      decoder.emitPlain(decoder.is("min") ? lesser : greater, {type, type, type}).operands[0];
  if (type.kind == Type::Signed && decoder.take("relu"))
    decoder.emit(greater, {result, result, decoder.builder.getConstant(0, type)});
}

static bool decodeUnary(Decoder &decoder) {
  if (!decoder.is("neg") && !decoder.is("abs"))
    return false;
  Type type = takeIntegerType(decoder);
  decoder.require(type.kind == Type::Signed);
  Handler run = withBits(type, [&]<typename T>(T) {
    return decoder.is("neg")
               ? lanewise([](T a) { return T(-a); })
               : lanewise([](T a) { return T(std::make_signed_t<T>(a) < 0 ? -a : a); });
  });
  decoder.emitPlain(run, {type, type});
  return true;
}

bool gpusim::decodeInteger(Decoder &decoder) {
  if (decoder.is("add") || decoder.is("sub") || decoder.is("addc") || decoder.is("subc")) {
    Type type = takeIntegerType(decoder, /*allowsPairs=*/decoder.is("add"));
    decoder.expectOperands(3);
    emitSum(decoder, type, decoder.read(1, type));
  } else if (decoder.is("mul") || decoder.is("mad") || decoder.is("madc") || decoder.is("mul24") ||
             decoder.is("mad24")) {
    decodeProduct(decoder, takeIntegerType(decoder));
  } else if (decoder.is("div") || decoder.is("rem")) {
    Type type = takeIntegerType(decoder);
    decoder.emitPlain(getDivision(type, decoder.is("rem")), {type, type, type});
  } else if (decoder.is("min") || decoder.is("max")) {
    decodeExtremum(decoder);
  } else if (decoder.is("sad")) {
    Type type = takeIntegerType(decoder);
    Handler run = withInteger(type, []<typename T>(T) {
      return laneByLane(
          [](const Instruction &, T a, T b, T c) { return T(c + (a < b ? b - a : a - b)); });
    });
    decoder.emitPlain(run, {type, type, type, type});
  } else if (decoder.is("dp4a")) {
    decodeDotProduct(decoder);
  } else {
    return decodeUnary(decoder);
  }
  return true;
}
