/// Each element is a hash of its index, so that any range can be filled on its own.
#include "rushlight/Runtime/Random.h"

#include "rushlight/Runtime/Cpu/ThreadPool.h"
#include "rushlight/Support/Error.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

using namespace rushlight;

namespace {
struct Distribution {
  double mean = 0, deviation = 1;
  /// Integers are uniform in [0, bound).
  int64_t bound = 2;
};

/// The normal distribution is cut into bins of equal probability, whose edges are fixed-point
/// numbers. That is coarse enough to hide the differences between maths libraries.
constexpr int binBits = 12, binCount = 1 << binBits;
constexpr int edgeBits = 16, fractionBits = 32 - binBits;
using Edges = std::array<int32_t, binCount + 1>;
} // namespace

/// The output function of SplitMix64, at a position in the sequence that starts at `stream`.
static uint64_t getBits(uint64_t stream, uint64_t position) {
  uint64_t bits = stream + (position + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

static Edges computeEdges() {
  Edges edges{};
  double x = 0;
  for (int edge = binCount / 2 + 1; edge <= binCount; ++edge) {
    double tail = (binCount - edge + 0.5) / (binCount + 1);
    for (int newtonStep = 0; newtonStep < 8; ++newtonStep)
      x += (std::erfc(x / std::numbers::sqrt2) / 2 - tail) * std::sqrt(2 * std::numbers::pi) *
           std::exp(x * x / 2);
    edges[edge] = std::lround(std::ldexp(x, edgeBits));
    edges[binCount - edge] = -edges[edge];
  }
  return edges;
}

/// Maps 32 random bits to a normal value. The only floating-point step is one multiplication,
/// which no compiler can contract differently on another machine.
static auto makeSampler(const Distribution &distribution) {
  static const Edges edges = computeEdges();
  double unit = std::ldexp(distribution.deviation, -edgeBits - fractionBits);
  int64_t mean = std::llround(distribution.mean / unit);
  return [unit, mean](uint32_t bits) {
    uint32_t bin = bits >> fractionBits;
    int64_t low = edges[bin], fraction = bits % (1 << fractionBits);
    return double(mean + (low << fractionBits) + (edges[bin + 1] - low) * fraction) * unit;
  };
}

/// Stores `convert(bits)` over and over, with fresh bits each time, until the tensor is full.
template <typename Convert>
static void fill(const HostTensor &tensor, uint64_t stream, ThreadPool &pool, Convert convert) {
  constexpr int64_t width = sizeof(convert(0)), minDrawsPerPart = 1 << 14;
  int64_t bytes = tensor.type.getByteCount(), draws = bytes / width;
  int parts = std::clamp<int64_t>(draws / minDrawsPerPart, 1, pool.getThreadCount());
  pool.run(parts, [&](int part) {
    auto *groups = tensor.getElements<decltype(convert(0))>();
    for (int64_t draw = draws * part / parts, end = draws * (part + 1) / parts; draw < end; ++draw)
      groups[draw] = convert(getBits(stream, draw));
  });
  auto last = convert(getBits(stream, draws));
  std::memcpy(tensor.data.get() + draws * width, &last, bytes % width);
}

template <typename T>
static void fillIntegers(const HostTensor &tensor, uint64_t stream, ThreadPool &pool,
                         int64_t bound) {
  __uint128_t limit = std::clamp<__int128>(bound, 1, __int128(std::numeric_limits<T>::max()) + 1);
  fill(tensor, stream, pool, [limit](uint64_t bits) { return T(bits * limit >> 64); });
}

template <typename T>
static void fillFloats(const HostTensor &tensor, uint64_t stream, ThreadPool &pool,
                       const Distribution &distribution) {
  fill(tensor, stream, pool, [sample = makeSampler(distribution)](uint64_t bits) {
    return std::array{T(sample(bits)), T(sample(bits >> 32))};
  });
}

/// Floats of up to 16 bits are so coarse that a table of the middles of the bins is precise enough.
template <typename Bits>
static void fillFromTable(const HostTensor &tensor, uint64_t stream, ThreadPool &pool,
                          const Distribution &distribution) {
  auto sample = makeSampler(distribution);
  std::array<Bits, binCount> values;
  for (uint32_t bin = 0; bin < binCount; ++bin)
    values[bin] = encodeFloat(sample((2 * bin + 1) << (fractionBits - 1)),
                              getComponentType(tensor.type.dtype));
  fill(tensor, stream, pool, [&](uint64_t bits) {
    auto pick = [&](int lane) { return values[(bits >> 16 * lane) % binCount]; };
    return std::array{pick(0), pick(1), pick(2), pick(3)};
  });
}

static HostTensor generate(const HostType &type, const Distribution &distribution, uint64_t seed,
                           std::string_view name, ThreadPool &pool) {
  uint64_t stream = getBits(seed, 0);
  for (uint8_t letter : name)
    stream = getBits(stream, letter);
  HostTensor tensor = HostTensor::allocate(type);
  switch (getComponentType(type.dtype)) {
  case DType::Bool:
    fillIntegers<uint8_t>(tensor, stream, pool, 2);
    break;
  case DType::U8:
    fillIntegers<uint8_t>(tensor, stream, pool, distribution.bound);
    break;
  case DType::I8:
    fillIntegers<int8_t>(tensor, stream, pool, distribution.bound);
    break;
  case DType::I16:
    fillIntegers<int16_t>(tensor, stream, pool, distribution.bound);
    break;
  case DType::I32:
    fillIntegers<int32_t>(tensor, stream, pool, distribution.bound);
    break;
  case DType::I64:
    fillIntegers<int64_t>(tensor, stream, pool, distribution.bound);
    break;
  case DType::F32:
    fillFloats<float>(tensor, stream, pool, distribution);
    break;
  case DType::F64:
    fillFloats<double>(tensor, stream, pool, distribution);
    break;
  case DType::F16:
  case DType::BF16:
    fillFromTable<uint16_t>(tensor, stream, pool, distribution);
    break;
  case DType::F4E2M1FNx2:
    fillIntegers<uint8_t>(tensor, stream, pool, 256);
    break;
  default:
    fillFromTable<uint8_t>(tensor, stream, pool, distribution);
  }
  return tensor;
}

static Distribution scaleForSum(int64_t terms) {
  return {.deviation = 1 / std::sqrt(std::max<int64_t>(terms, 1))};
}

/// Where a hint depends on a symbol that has no value, its least possible value is used.
static Distribution applyUsage(Distribution distribution, const Usage &usage,
                               const SymbolValues &symbols) {
  auto estimate = [&](SymInt hint) {
    auto lookUp = [&](SymInt symbol) {
      return symbols.contains(symbol) ? symbols.at(symbol) : symbol;
    };
    return hint.substitute(lookUp).getRange().min;
  };
  if (usage.fanIn)
    distribution = scaleForSum(estimate(*usage.fanIn));
  if (usage.indexBound)
    distribution.bound = estimate(*usage.indexBound);
  return distribution;
}

HostTensor RandomSource::makeInput(size_t index, const HostType &type, const Usage &usage,
                                   const SymbolValues &symbols) const {
  return generate(type, applyUsage({}, usage, symbols), seed, format("input {}", index), pool);
}

HostTensor RandomSource::makeWeight(const WeightSpec &weight) const {
  const std::vector<int64_t> &sizes = weight.type.sizes;
  Distribution distribution{.mean = 1, .deviation = 0.05};
  if (sizes.size() > 1 && sizes.front() > 0)
    distribution = scaleForSum(weight.type.getElementCount() / sizes.front());
  return generate(weight.type, applyUsage(distribution, weight.usage, {}), seed, weight.key, pool);
}
