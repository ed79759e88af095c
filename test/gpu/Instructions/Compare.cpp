#include "Instructions/Lanewise.h"
#include "Instructions/Numbers.h"

using namespace gpusim;

/// A comparison is the set of these outcomes for which it is true.
constexpr uint32_t less = 1, equal = 2, greater = 4, unordered = 8;

static uint32_t takeOutcomes(Decoder &decoder, Type type) {
  // Each is at the index of its set.
  int outcomes = type.isFloat() ? decoder.takeOne({"", "lt", "eq", "le", "gt", "ne", "ge", "num",
                                                   "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"})
                                : decoder.takeAny({"", "lt", "eq", "le", "gt", "ne", "ge"});
  decoder.require(outcomes > 0 || type.kind == Type::Unsigned);
  return outcomes > 0 ? outcomes : decoder.takeOne({"", "lo", "", "ls", "hi", "", "hs"});
}

template <typename Stored, typename Widen = std::identity>
static void compare(Warp &warp, const Instruction &instruction, Mask lanes) {
  auto find = [&](auto relation) {
    return findLanes([&](int lane) {
      return relation(Widen()(warp.read<Stored>(instruction.operands[1], lane)),
                      Widen()(warp.read<Stored>(instruction.operands[2], lane)));
    });
  };
  Mask below = find(std::less()), same = find(std::equal_to()), above = find(std::greater());
  auto keep = [&](uint32_t outcome, Mask found) {
    return instruction.detail & outcome ? found : 0;
  };
  warp.writeMask(instruction.operands[0],
                 keep(less, below) | keep(equal, same) | keep(greater, above) |
                     keep(unordered, ~(below | same | above)),
                 lanes);
}

template <typename Format, int Shift>
struct WidenHalf {
  float operator()(uint32_t bits) const { return Format::widen(bits >> Shift); }
};

static Handler getComparison(Type type, int element) {
  auto plain = []<typename T>(T) -> Handler { return compare<T>; };
  if (!type.isFloat())
    return withInteger(type, plain);
  if (type.bits > 16)
    return withFloat(type, plain);
  return withHalf(type, [&]<typename Format>(Format) -> Handler {
    return element ? compare<uint32_t, WidenHalf<Format, 16>>
                   : compare<uint32_t, WidenHalf<Format, 0>>;
  });
}

/// The first result has the comparison. A second has that of the high halves, or else the opposite.
static void emitComparisons(Decoder &decoder, Type type, std::span<const Operand> results) {
  uint32_t outcomes = takeOutcomes(decoder, type);
  bool flushes = decoder.take("ftz");
  int logic = decoder.takeAny({"and", "or", "xor"});
  decoder.expectOperands(logic < 0 ? 3 : 4);
  Operand a = flushSource(decoder, flushes, decoder.read(1, type), type, 0);
  Operand b = flushSource(decoder, flushes, decoder.read(2, type), type, 1);
  Operand other = decoder.builder.getScratch(2, pred);
  if (logic >= 0)
    decoder.emit(getMove(pred), {other, decoder.read(3, pred)});
  std::array combine = {maskwise(std::bit_and()), maskwise(std::bit_or()),
                        maskwise(std::bit_xor())};
  for (size_t index = 0; index < results.size(); ++index) {
    decoder.emit(getComparison(type, index % type.count), {results[index], a, b}).detail =
        index < type.count ? outcomes : ~outcomes;
    if (logic >= 0)
      decoder.emit(combine[logic], {results[index], results[index], other});
  }
}

static void decodeSet(Decoder &decoder) {
  Type result = decoder.takeType(), type = decoder.takeType();
  std::array masks = {decoder.builder.getScratch(0, pred), decoder.builder.getScratch(1, pred)};
  emitComparisons(decoder, type, std::span(masks).first(type.count));
  uint32_t truth = result.isFloat() ? encodeNumber(1, result) : type.count == 2 ? 0xffff : ~0U;
  Handler run = lanewise([](bool low, bool high, uint32_t lowValue, uint32_t highValue) {
    return (low ? lowValue : 0) | (high ? highValue : 0);
  });
  decoder.emit(run, {decoder.write(0, result), masks[0], masks[1],
                     decoder.builder.getConstant(truth, b32),
                     decoder.builder.getConstant(type.count == 2 ? truth << 16 : 0, b32)});
}

static void decodeClassTest(Decoder &decoder) {
  Type type = decoder.takeType();
  decoder.require(type == f32 || type == f64);
  int test = decoder.takeOne({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  Handler run = withFloat(type, [&]<typename T>(T) {
    return std::array{lanewise([](T a) { return std::isfinite(a); }),
                      lanewise([](T a) { return std::isinf(a); }),
                      lanewise([](T a) { return !std::isnan(a); }),
                      lanewise([](T a) { return std::isnan(a); }),
                      lanewise([](T a) { return std::isnormal(a) || a == 0; }),
                      lanewise([](T a) { return std::fpclassify(a) == FP_SUBNORMAL; })}[test];
  });
  decoder.emitPlain(run, {pred, type});
}

bool gpusim::decodeComparison(Decoder &decoder) {
  if (decoder.is("setp")) {
    std::vector<Operand> results;
    for (const Term &item : decoder.getItems(0))
      results.push_back(decoder.write(item, pred));
    emitComparisons(decoder, decoder.takeType(), results);
  } else if (decoder.is("set")) {
    decodeSet(decoder);
  } else if (decoder.is("testp")) {
    decodeClassTest(decoder);
  } else {
    return false;
  }
  return true;
}
