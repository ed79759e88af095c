#include "Instructions/Approximate.h"

#include "Instructions/Lanewise.h"
#include "Instructions/Numbers.h"

#include <algorithm>

using namespace gpusim;

/// A number between -1 and 1.
static double getNoise(double seed) {
  auto bits = std::bit_cast<uint64_t>(seed);
  for (int round = 0; round < 2; ++round)
    bits = (bits ^ bits >> 29) * 0x9e3779b97f4a7c15;
  return double(int64_t(bits)) * 0x1p-63;
}

/// Zeros, infinities and powers of two stay exact. The bounds leave room for the last rounding.
static double perturb(double exact, double relative, double absolute = 0) {
  if (!std::isfinite(exact) || std::bit_cast<uint64_t>(exact) << 12 == 0)
    return exact;
  return exact + getNoise(exact) * (exact * relative + absolute);
}

/// The least that the spacing of floats is of their value.
constexpr double ulp = 0x1p-24;

static double takeSine(double exact, double angle) {
  constexpr double bound = 0x1p-21;
  return std::clamp(perturb(exact, 0, bound + std::abs(angle) * ulp / 2), -1.0, 1.0);
}

static double takeLogarithm(double a) {
  double exact = std::log2(a);
  if (exact == std::trunc(exact))
    return exact;
  return a > 0.5 && a < 2 ? perturb(exact, 0, 3 * ulp) : perturb(exact, 3 * ulp);
}

static double takeTanh(double a) { return std::clamp(perturb(std::tanh(a), 0x1.fp-12), -1.0, 1.0); }

template <typename Function>
static Handler onSingles(Function) {
  return laneByLane(
      [](const Instruction &, float a) { return canonicalize(float(Function()(double(a)))); });
}

template <typename Function>
static Handler approximateHalves(Function) {
  return laneByLane([](const Instruction &instruction, uint32_t a) {
    auto apply = [type = instruction.type](uint16_t bits) {
      return encodeNumber(Function()(decodeNumber(bits, type)), type);
    };
    return uint32_t(apply(a) | apply(a >> 16) << 16);
  });
}

/// It reads and writes only the high half of a double.
template <typename Function>
static Handler onHighWords(Function) {
  return laneByLane([](const Instruction &, uint64_t a) {
    double result = Function()(std::bit_cast<double>(a >> 32 << 32));
    return (std::isnan(result) ? INT64_MAX : std::bit_cast<uint64_t>(result)) >> 32 << 32;
  });
}

static Handler findForSingles(std::string_view name, bool isFull) {
  if (name == "div" && isFull)
    return laneByLane([](const Instruction &, float a, float b) {
      return canonicalize(float(perturb(double(a) / b, 1.5 * ulp)));
    });
  if (name == "div")
    return laneByLane([](const Instruction &, float a, float b) {
      // It multiplies by a reciprocal, which is flushed.
      double divisor = std::abs(b) > 0x1p126 ? b * INFINITY : b;
      return canonicalize(float(perturb(a / divisor, 1.5 * ulp)));
    });
  static const std::map<std::string_view, Handler> handlers = {
      {"rcp", onSingles([](double a) { return perturb(1 / a, ulp / 2); })},
      {"sqrt", onSingles([](double a) { return perturb(std::sqrt(a), ulp); })},
      {"rsqrt", onSingles([](double a) { return perturb(1 / std::sqrt(a), ulp); })},
      {"ex2", onSingles([](double a) { return perturb(std::exp2(a), 1.5 * ulp); })},
      {"lg2", onSingles([](double a) { return takeLogarithm(a); })},
      {"sin", onSingles([](double a) { return takeSine(std::sin(a), a); })},
      {"cos", onSingles([](double a) { return takeSine(std::cos(a), a); })},
      {"tanh", onSingles([](double a) { return takeTanh(a); })}};
  auto found = handlers.find(name);
  return found == handlers.end() ? nullptr : found->second;
}

Handler gpusim::getApproximation(Decoder &decoder, Type type, bool isFull, bool flushes) {
  Handler run = nullptr;
  if (type == f32)
    run = findForSingles(decoder.name, isFull);
  else if (type.bits == 16 && decoder.is("ex2"))
    run = approximateHalves([](double a) { return perturb(std::exp2(a), 0x1p-11); });
  else if (type.bits == 16 && decoder.is("tanh"))
    run = approximateHalves([](double a) { return perturb(std::tanh(a), 0x1p-13); });
  else if (type == f64 && decoder.is("rcp") && flushes)
    run = onHighWords([](double a) { return 1 / a; });
  else if (type == f64 && decoder.is("rsqrt") && flushes)
    run = onHighWords([](double a) { return 1 / std::sqrt(a); });
  else if (type == f64 && decoder.is("rsqrt"))
    run = laneByLane([](const Instruction &, double a) { return 1 / std::sqrt(a); });
  decoder.require(run && (!isFull || decoder.is("div")));
  return run;
}
