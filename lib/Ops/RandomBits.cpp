/// A counter-based generator: each draw makes a key from the state, and each element hashes that
/// key with its own index. The bits therefore do not depend on fusion, vector width or threads.
#include "rushlight/Ops/Define.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::ops;

/// 2^64 divided by the golden ratio, which spreads consecutive counters over all bits.
static constexpr int64_t counterStep = int64_t(0x9e3779b97f4a7c15);

/// The highest `count` bits, as a number that is not negative.
static Tensor getHighBits(const Tensor &bits, int count) {
  return apply(MapKind::ShiftRight, {bits, Operand(64 - count)}) & ((int64_t(1) << count) - 1);
}

/// The mixing function of SplitMix64.
static Tensor mix(Tensor bits) {
  bits = (bits ^ getHighBits(bits, 34)) * int64_t(0xbf58476d1ce4e5b9);
  bits = (bits ^ getHighBits(bits, 37)) * int64_t(0x94d049bb133111eb);
  return bits ^ getHighBits(bits, 33);
}

Tensor ops::drawBits(const Shape &sizes) {
  requireValidSizes(sizes);
  Tensor state = getGraph().getRandomState();
  state.write(state + counterStep);
  return mix(reshape(iota(product(sizes)), sizes) * counterStep + mix(state));
}

Tensor ops::drawUniform(const Shape &sizes, DType dtype) {
  require(isFloat(dtype), "expected a floating-point dtype, got {}", dtype);
  int digits = dtype == DType::F64 ? 53 : dtype == DType::F32 ? 24 : dtype == DType::F16 ? 11 : 8;
  // Narrower integers are converted faster.
  Tensor whole = getHighBits(drawBits(sizes), digits).to(digits < 32 ? DType::I32 : DType::I64);
  return whole.to(getComputeType(dtype)) * std::ldexp(1.0, -digits);
}

Tensor ops::drawBools(const Shape &sizes, const Operand &probability) {
  bool isPrecise = probability.getDType() == DType::F64 && !probability.isNumber();
  return drawUniform(sizes, isPrecise ? DType::F64 : DType::F32) < probability;
}

TensorPair ops::dropElements(const Tensor &input, double p, const Shape &maskSizes) {
  require(p >= 0 && p <= 1, "the probability must lie between 0 and 1");
  Tensor isKept = drawBools(maskSizes, 1 - p);
  return {(widenFloat(input) * isKept * (p == 1 ? 0 : 1 / (1 - p))).to(input.getDType()), isKept};
}
