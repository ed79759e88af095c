#include "Logits.h"

#include "rushlight/Support/Error.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <numbers>

using namespace rushlight;
using namespace rushlight::python;

// The package is built for any x86-64, so the loader chooses among copies of the inner loops.
#ifdef __x86_64__
#define VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORIZED
#endif

static constexpr size_t blockSize = 256;

/// Maps a float's bits to an integer that has the same order, and back. Compilers vectorise the
/// maximum of integers, but not that of floats.
static int32_t flipOrder(int32_t bits) { return bits ^ ((bits >> 31) & INT32_MAX); }

/// A NaN counts as infinity.
VECTORIZED static float findMaximum(std::span<const float> values) {
  int32_t maximum = INT32_MIN;
#pragma omp simd reduction(max : maximum)
  for (size_t index = 0; index < values.size(); ++index) {
    float value = values[index] < INFINITY ? values[index] : INFINITY;
    maximum = std::max(maximum, flipOrder(std::bit_cast<int32_t>(value)));
  }
  return std::bit_cast<float>(flipOrder(maximum));
}

VECTORIZED static int32_t countAtLeast(std::span<const float> values, float floor) {
  int32_t count = 0;
#pragma omp simd reduction(+ : count)
  for (size_t index = 0; index < values.size(); ++index)
    count += values[index] >= floor;
  return count;
}

/// 2 to a power that is at most 0, to about six digits. It is never below 2^-125.
[[gnu::always_inline]] static inline float raiseTwo(float power) {
  power = power > -125 ? power : -125;
  // Adding this leaves the nearest integer in the lowest bits.
  constexpr float rounder = 0x1.8p23f;
  float rounded = power + rounder;
  float x = (power - (rounded - rounder)) * std::numbers::ln2_v<float>;
  float series =
      1 +
      x * (1 + x * (1.f / 2 + x * (1.f / 6 + x * (1.f / 24 + x * (1.f / 120 + x * (1.f / 720))))));
  return std::bit_cast<float>(std::bit_cast<uint32_t>(series) +
                              (std::bit_cast<uint32_t>(rounded) << 23));
}

VECTORIZED static float sumWeights(std::span<const float> values, float floor, float largest,
                                   float scale) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t index = 0; index < values.size(); ++index) {
    float weight = raiseTwo((values[index] - largest) * scale);
    sum += values[index] >= floor ? weight : 0;
  }
  return sum;
}

VECTORIZED static void maskWords(float *logits, std::span<const int32_t> words) {
  for (size_t index = 0; index < words.size(); ++index) {
    uint32_t word = words[index];
#pragma omp simd
    for (uint32_t bit = 0; bit < 32; ++bit)
      logits[bit] = word & (1U << bit) ? logits[bit] : -INFINITY;
    logits += 32;
  }
}

void python::applyMask(std::span<float> logits, std::span<const int32_t> allowed) {
  RUSHLIGHT_ASSERT(allowed.size() * 32 >= logits.size());
  size_t wholeWords = logits.size() / 32;
  maskWords(logits.data(), allowed.first(wholeWords));
  for (size_t token = wholeWords * 32; token < logits.size(); ++token)
    if (!(allowed[wholeWords] >> token % 32 & 1))
      logits[token] = -INFINITY;
}

Logits::Logits(std::span<const float> values)
    : values(values), blockMaxima((values.size() + blockSize - 1) / blockSize) {
  RUSHLIGHT_ASSERT(!values.empty());
  for (size_t block = 0; block < blockMaxima.size(); ++block)
    blockMaxima[block] = findMaximum(getBlock(block));
  largest = findMaximum(blockMaxima);
  if (largest == INFINITY) {
    auto bad = std::ranges::find_if(values, [](float value) { return !(value < INFINITY); });
    fail(ErrorKind::Fault, "the model gave {} as the logit of token {}",
         std::isnan(*bad) ? "NaN" : "infinity", bad - values.begin());
  }
  if (largest == -INFINITY)
    fail(ErrorKind::Fault, "no token may come next: all are suppressed, ruled out or impossible");
}

std::span<const float> Logits::getBlock(size_t block) const {
  size_t first = block * blockSize;
  return values.subspan(first, std::min(blockSize, values.size() - first));
}

int32_t Logits::findFirstLargest() const {
  size_t block = std::ranges::find(blockMaxima, largest) - blockMaxima.begin();
  return &*std::ranges::find(getBlock(block), largest) - values.data();
}

int64_t Logits::countFrom(float floor) const {
  int64_t count = 0;
  for (size_t block = 0; block < blockMaxima.size(); ++block)
    if (blockMaxima[block] >= floor)
      count += countAtLeast(getBlock(block), floor);
  return count;
}

std::vector<int32_t> Logits::listBetween(float floor, float ceiling) const {
  std::vector<int32_t> tokens;
  float highest = std::nextafter(ceiling, floor);
  for (size_t block = 0; block < blockMaxima.size(); ++block) {
    if (blockMaxima[block] < floor)
      continue;
    std::span<const float> part = getBlock(block);
    int32_t left = countAtLeast(part, floor) - countAtLeast(part, ceiling);
    for (size_t index = 0; left > 0; ++index)
      // One comparison, which is rarely true, so that the branch is predicted.
      if (std::min(std::max(part[index], floor), highest) == part[index]) {
        tokens.push_back(block * blockSize + index);
        --left;
      }
  }
  return tokens;
}

static float selectRanked(std::vector<float> values, int64_t rank) {
  std::ranges::nth_element(values, values.begin() + rank - 1, std::greater());
  return values[rank - 1];
}

float Logits::findRanked(int64_t rank, float floor) const {
  // Each of that many blocks has a token from here up, and few have more than one.
  if (rank <= int64_t(blockMaxima.size()))
    floor = std::max(floor, selectRanked(blockMaxima, rank));
  int64_t fromFloor = countFrom(floor);
  if (fromFloor < rank || floor == largest)
    return floor;

  // Halves the range until few tokens are in it. Ties may keep that from happening.
  constexpr int64_t fewTokens = 128, mostRounds = 20;
  float ceiling = std::nextafter(largest, INFINITY);
  int64_t fromCeiling = 0;
  for (int round = 0; round < mostRounds && fromFloor - fromCeiling > fewTokens; ++round) {
    float middle = floor / 2 + ceiling / 2;
    int64_t count = countFrom(middle);
    (count >= rank ? floor : ceiling) = middle;
    (count >= rank ? fromFloor : fromCeiling) = count;
  }
  std::vector<float> candidates;
  for (int32_t token : listBetween(floor, ceiling))
    candidates.push_back(values[token]);
  return selectRanked(std::move(candidates), rank - fromCeiling);
}

std::vector<int32_t> Logits::listLikeliest(int64_t count) const {
  if (count == 0)
    return {};
  std::vector<int32_t> tokens = listBetween(findRanked(count, -FLT_MAX), INFINITY);
  count = std::min<int64_t>(count, tokens.size());
  std::ranges::partial_sort(tokens, tokens.begin() + count, {},
                            [&](int32_t token) { return std::pair(-values[token], token); });
  tokens.resize(count);
  return tokens;
}

double Logits::weigh(float floor, double temperature) {
  weighedFloor = floor;
  exponentScale = std::min<double>(std::numbers::log2e / temperature, FLT_MAX);
  runningWeights.resize(blockMaxima.size());
  double sum = 0;
  for (size_t block = 0; block < blockMaxima.size(); ++block) {
    if (blockMaxima[block] >= floor)
      sum += sumWeights(getBlock(block), floor, largest, exponentScale);
    runningWeights[block] = sum;
  }
  return sum;
}

int32_t Logits::draw(double fraction) const {
  double target = fraction * runningWeights.back();
  size_t block = std::ranges::upper_bound(runningWeights, target) - runningWeights.begin();
  RUSHLIGHT_ASSERT(block < runningWeights.size());
  double sum = block == 0 ? 0 : runningWeights[block - 1];
  // These sums round differently, so the block's last token that has a weight takes what is left.
  const float *chosen = nullptr;
  for (const float &value : getBlock(block)) {
    if (value < weighedFloor)
      continue;
    chosen = &value;
    sum += raiseTwo((value - largest) * exponentScale);
    if (sum > target)
      break;
  }
  return chosen - values.data();
}
