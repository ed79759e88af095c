/// Moves, selections, and casts of addresses.
#include "Instructions/Lanewise.h"

using namespace gpusim;

Handler gpusim::getMove(Type type) {
  if (type == pred)
    return lanewise([](bool a) { return a; });
  return withSlot(type, []<typename T>(T) { return lanewise([](T a) { return a; }); });
}

static void decodePacking(Decoder &decoder, Type type, Type part) {
  std::array<Operand, 4> parts = {};
  std::span<const Term> items = decoder.getItems(1);
  for (size_t index = 0; index < parts.size(); ++index)
    parts[index] = index < items.size() ? decoder.read(items[index], part)
                                        : decoder.builder.getConstant(0, part);
  auto pack = []<typename Whole, typename Part>(Whole, Part) {
    return lanewise([](Part a, Part b, Part c, Part d) {
      constexpr int bits = sizeof(Part) * 8;
      return Whole(a | Whole(b | Whole(c | Whole(d) << bits) << bits) << bits);
    });
  };
  Handler run = part.bits == 8 ? pack(uint32_t(), uint8_t())
                : part.bits == 32
                    ? pack(uint64_t(), uint32_t())
                    : withSlot(type, [&](auto whole) { return pack(whole, uint16_t()); });
  decoder.emit(run, {decoder.write(0, type), parts[0], parts[1], parts[2], parts[3]});
}

static void decodeUnpacking(Decoder &decoder, Type type, Type part) {
  Handler run = withSlot(type, []<typename T>(T) {
    return lanewise([](T whole, uint32_t shift) { return uint32_t(whole >> shift); });
  });
  int shift = 0;
  for (const Term &item : decoder.getItems(0)) {
    decoder.emit(run, {decoder.write(item, part), decoder.read(1, type),
                       decoder.builder.getConstant(shift, b32)});
    shift += part.bits;
  }
}

static void decodeMov(Decoder &decoder) {
  Type type = decoder.takeType();
  decoder.expectOperands(2);
  size_t count = std::max(decoder.getItems(0).size(), decoder.getItems(1).size());
  if (count == 1) {
    decoder.emitPlain(getMove(type), {type, type});
    return;
  }
  decoder.require((count == 2 || count == 4) && type.bits >= count * 8);
  Type part = {Type::Bits, uint8_t(type.bits / count)};
  if (decoder.getItems(0).size() == 1)
    decodePacking(decoder, type, part);
  else
    decodeUnpacking(decoder, type, part);
}

static void decodeAddressCast(Decoder &decoder) {
  decoder.expectOperands(2);
  decoder.require(decoder.takeType().isWide());
  Space space = decoder.takeSpace();
  decoder.require(space != Space::Generic);
  uint64_t offset = decoder.take("to") ? -getWindow(space) : getWindow(space);
  decoder.emit(
      lanewise([](uint64_t a, uint64_t b) { return a + b; }),
      {decoder.write(0, b64), decoder.read(1, b64), decoder.builder.getConstant(offset, b64)});
}

static void decodeSpaceTest(Decoder &decoder) {
  Space space = decoder.takeSpace();
  decoder.require(space == Space::Global || space >= Space::Shared);
  Handler run = lanewise([](uint64_t address, uint64_t window) {
    bool isGlobal = address < firstWindow || address >= firstAllocation;
    return window ? address >> slotBits == window >> slotBits : isGlobal;
  });
  decoder.emit(run, {decoder.write(0, pred), decoder.read(1, b64),
                     decoder.builder.getConstant(getWindow(space), b64)});
}

bool gpusim::decodeMove(Decoder &decoder) {
  if (decoder.is("mov")) {
    decodeMov(decoder);
  } else if (decoder.is("selp")) {
    Type type = decoder.takeType();
    Handler run = withSlot(type, []<typename T>(T) {
      return lanewise([](T a, T b, bool isFirst) { return T(b ^ ((a ^ b) & -T(isFirst))); });
    });
    decoder.emitPlain(run, {type, type, type, pred});
  } else if (decoder.is("cvta")) {
    decodeAddressCast(decoder);
  } else if (decoder.is("isspacep")) {
    decodeSpaceTest(decoder);
  } else {
    return false;
  }
  return true;
}
