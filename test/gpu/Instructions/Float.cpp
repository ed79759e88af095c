/// Arithmetic on floats.
#include "Instructions/Approximate.h"
#include "Instructions/Lanewise.h"
#include "Instructions/Numbers.h"

#include <algorithm>
#include <cfenv>

using namespace gpusim;

/// Applies a function of floats to both halves of a register. Where there is only one, nothing
/// reads what becomes of the other.
template <typename Function>
static Handler onHalves(Type type, Function) {
  return withHalf(type, []<typename Format>(Format) {
    return lanewise([](uint32_t a, uint32_t b, uint32_t c) {
      auto apply = [&](int shift) {
        return uint32_t(Format::narrow(Function()(
            Format::widen(a >> shift), Format::widen(b >> shift), Format::widen(c >> shift))));
      };
      return apply(0) | apply(16) << 16;
    });
  });
}

/// Each function takes three sources, and ignores those that its instruction lacks.
template <typename Function>
static Handler onWholes(Type type, Function) {
  return withFloat(type, []<typename T>(T) {
    return lanewise([](T a, T b, T c) { return canonicalize(T(Function()(a, b, c))); });
  });
}

template <typename Function>
static Handler onAnyFloat(Type type, Function function) {
  return type.bits == 16 ? onHalves(type, function) : onWholes(type, function);
}

template <typename Function>
static Handler onRounded(Type type, Rounding rounding, Function function) {
  if (rounding == Rounding::Nearest)
    return onWholes(type, function);
  return withFloat(type, []<typename T>(T) {
    return laneByLane([](const Instruction &instruction, T a, T b, T c) {
      static constexpr std::array modes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
      // Being volatile keeps the arithmetic between the two calls.
      volatile T first = a, second = b, third = c;
      std::fesetround(modes[int(instruction.rounding)]);
      volatile T result = Function()(T(first), T(second), T(third));
      std::fesetround(FE_TONEAREST);
      return canonicalize(T(result));
    });
  });
}

/// Rounds to an odd float if the sum is inexact, so that narrowing it does not round twice.
static float fuseForHalves(float a, float b, float c) {
  float product = a * b, sum = std::fma(a, b, c), part = sum - product;
  float error = (product - (sum - part)) + (c - part);
  auto bits = std::bit_cast<uint32_t>(sum);
  uint32_t odd = (bits - ((error < 0) != (sum < 0))) | 1;
  return std::bit_cast<float>(std::abs(error) > 0 && std::abs(sum) < INFINITY ? odd : bits);
}

Operand gpusim::flushSource(Decoder &decoder, bool isAsked, Operand source, Type type,
                            int scratch) {
  if (!isAsked)
    return source;
  Operand flushed = decoder.builder.getScratch(scratch, type);
  decoder.emit(getMove(type), {flushed, source});
  flushResult(decoder, true, flushed, type);
  return flushed;
}

void gpusim::flushResult(Decoder &decoder, bool isAsked, Operand result, Type type) {
  if (!isAsked)
    return;
  auto flush = [](auto a, auto least, auto) {
    return std::abs(a) < least ? std::copysign(decltype(a)(0), a) : a;
  };
  uint64_t least = type.isWide()              ? uint64_t(1) << 52
                   : type.bits == 32          ? 1 << 23
                   : type.kind == Type::Float ? 0x0400'0400
                                              : 0x0080'0080;
  decoder.emit(onAnyFloat(type, flush),
               {result, result, decoder.builder.getConstant(least, type), result});
}

void gpusim::saturateResult(Decoder &decoder, bool isAsked, Operand result, Type type) {
  if (isAsked)
    decoder.emit(onAnyFloat(type, [](auto a, auto, auto) { return a > 1   ? 1
                                                                  : a > 0 ? a
                                                                          : 0; }),
                 {result, result, result, result});
}

void gpusim::rectifyResult(Decoder &decoder, bool isAsked, Operand result, Type type) {
  decoder.require(!isAsked || type.bits == 16);
  if (isAsked)
    decoder.emit(onHalves(type, [](float a, float, float) { return a <= 0 ? 0 : a; }),
                 {result, result, result, result});
}

static Handler getRoundedArithmetic(Decoder &decoder, Type type, Rounding rounding) {
  decoder.require(type.bits > 16 || rounding == Rounding::Nearest);
  // A float has over twice the bits of a half, so rounding these twice does no harm.
  auto choose = [&](auto function) {
    return type.bits == 16 ? onHalves(type, function) : onRounded(type, rounding, function);
  };
  if (decoder.is("add"))
    return choose([](auto a, auto b, auto) { return a + b; });
  if (decoder.is("sub"))
    return choose([](auto a, auto b, auto) { return a - b; });
  if (decoder.is("mul"))
    return choose([](auto a, auto b, auto) { return a * b; });
  if (decoder.is("fma") && type.bits == 16)
    return onHalves(type, [](float a, float b, float c) { return fuseForHalves(a, b, c); });
  decoder.require(type.bits > 16);
  if (decoder.is("fma") || decoder.is("mad"))
    return onRounded(type, rounding, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  if (decoder.is("div"))
    return onRounded(type, rounding, [](auto a, auto b, auto) { return a / b; });
  if (decoder.is("rcp"))
    return onRounded(type, rounding, [](auto a, auto, auto) { return 1 / a; });
  decoder.require(decoder.is("sqrt"));
  return onRounded(type, rounding, [](auto a, auto, auto) { return std::sqrt(a); });
}

/// Negative zero is the lesser.
template <bool IsMax, bool KeepsNan>
static Handler getExtremum(Type type) {
  return onAnyFloat(type, []<typename T>(T a, T b, T) {
    Slot<T> first = toSlot(a), second = toSlot(b);
    T tie = fromSlot<T>(IsMax ? first & second : first | second);
    bool takesFirst = (IsMax ? a > b : a < b) || std::isnan(KeepsNan ? a : b);
    return a == b ? tie : takesFirst ? a : b;
  });
}

static Handler getUnrounded(Decoder &decoder, Type type) {
  if (decoder.is("min"))
    return decoder.take("NaN") ? getExtremum<false, true>(type) : getExtremum<false, false>(type);
  if (decoder.is("max"))
    return decoder.take("NaN") ? getExtremum<true, true>(type) : getExtremum<true, false>(type);
  if (decoder.is("neg"))
    return onAnyFloat(type, [](auto a, auto, auto) { return -a; });
  if (decoder.is("abs"))
    return onAnyFloat(type, [](auto a, auto, auto) { return std::abs(a); });
  if (decoder.is("copysign") && type.bits > 16)
    return withFloat(type, []<typename T>(T) {
      return lanewise([](T sign, T magnitude) { return std::copysign(magnitude, sign); });
    });
  decoder.require(decoder.is("add") || decoder.is("sub") || decoder.is("mul"));
  return getRoundedArithmetic(decoder, type, Rounding::Nearest);
}

bool gpusim::decodeFloat(Decoder &decoder) {
  static const std::map<std::string_view, size_t> sourceCounts = {
      {"abs", 1}, {"neg", 1}, {"rcp", 1},  {"sqrt", 1}, {"rsqrt", 1},   {"ex2", 1}, {"lg2", 1},
      {"sin", 1}, {"cos", 1}, {"tanh", 1}, {"add", 2},  {"sub", 2},     {"mul", 2}, {"div", 2},
      {"min", 2}, {"max", 2}, {"fma", 3},  {"mad", 3},  {"copysign", 2}};
  auto count = decoder.hasFloatType() ? sourceCounts.find(decoder.name) : sourceCounts.end();
  if (count == sourceCounts.end())
    return false;
  Type type = decoder.takeType();
  decoder.require(type != tf32);
  decoder.expectOperands(count->second + 1);
  bool flushes = decoder.take("ftz"), isFull = decoder.take("full");
  std::optional<Rounding> rounding = decoder.takeRounding();
  Handler run = rounding ? getRoundedArithmetic(decoder, type, *rounding)
                : isFull || decoder.take("approx")
                    ? getApproximation(decoder, type, isFull, flushes)
                    : getUnrounded(decoder, type);
  std::array<Operand, 3> sources = {};
  for (size_t index = 0; index < sources.size(); ++index)
    sources[index] = index < count->second
                         ? flushSource(decoder, flushes, decoder.read(index + 1, type), type, index)
                         : sources[0];
  Operand result = decoder.write(0, type);
  Instruction &instruction = decoder.emit(run, {result, sources[0], sources[1], sources[2]});
  instruction.type = type;
  instruction.rounding = rounding.value_or(Rounding::Nearest);
  flushResult(decoder, flushes, result, type);
  saturateResult(decoder, decoder.take("sat"), result, type);
  rectifyResult(decoder, decoder.take("relu"), result, type);
  return true;
}
