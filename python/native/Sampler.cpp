#include "Sampler.h"

#include "Logits.h"
#include "rushlight/Support/Error.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <random>

using namespace rushlight;
using namespace rushlight::python;
namespace nb = nanobind;
using namespace nb::literals;

namespace {
using TokenValues = std::vector<std::pair<int32_t, float>>;

/// The settings are those of `Sampling` in llm/_engine/requests.py, and Python has checked them.
struct Sampler {
  /// Overwrites `logits`, but for the chosen token's. Without a mask, all tokens are allowed.
  int32_t choose(std::span<float> logits, std::span<const int32_t> mask);

  void adjust(std::span<float> logits);
  int32_t draw(std::span<const float> values);
  void remember(int32_t token);

  size_t vocabulary;
  TokenValues biases;
  float repetitionPenalty, presencePenalty, frequencyPenalty;
  std::vector<int32_t> suppressed, suppressedNext;
  double temperature;
  int64_t topK;
  double topP, minP;
  std::mt19937_64 generator;
  /// The sequence's distinct tokens, and how often each was generated. Only penalties need them.
  std::vector<int32_t> seen, generatedCounts;
  /// The logits that this step's biases and penalties have replaced, in that order.
  TokenValues replaced;
};
} // namespace

void Sampler::adjust(std::span<float> logits) {
  replaced.resize(biases.size() + seen.size());
  auto record = replaced.begin();
  for (auto [token, bias] : biases) {
    *record++ = {token, logits[token]};
    logits[token] += bias;
  }
  for (size_t index = 0; index < seen.size(); ++index) {
    float &logit = logits[seen[index]];
    *record++ = {seen[index], logit};
    logit = logit < 0 ? logit * repetitionPenalty : logit / repetitionPenalty;
    if (int32_t count = generatedCounts[index])
      logit -= presencePenalty + count * frequencyPenalty;
  }
  for (int32_t token : suppressed)
    logits[token] = -INFINITY;
  for (int32_t token : suppressedNext)
    logits[token] = -INFINITY;
}

/// The logit of a token that is `ratio` times as likely as the likeliest.
static float findLogitAt(double ratio, const Logits &logits, double temperature) {
  return std::max<double>(logits.getLargest() + temperature * std::log(ratio), -FLT_MAX);
}

/// No sum of so many weights as there are tokens notices those that are this far below the largest.
static constexpr double negligibleRatio = 0x1p-60;

/// Each filter keeps the tokens from some logit up, so tokens that tie stay or go together.
int32_t Sampler::draw(std::span<const float> values) {
  Logits logits(values);
  if (temperature == 0)
    return logits.findFirstLargest();

  float floor = findLogitAt(negligibleRatio, logits, temperature);
  if (topK > 0)
    floor = logits.findRanked(topK, floor);
  // Top-p comes before min-p, so its share is of all that top-k leaves.
  double nucleus = topP < 1 ? topP * logits.weigh(floor, temperature) : 0;
  float minPFloor = findLogitAt(minP, logits, temperature);
  if (topP == 1 || minPFloor > floor)
    logits.weigh(std::max(floor, minPFloor), temperature);

  // A token is in the nucleus if the likelier ones do not fill it. If they do, the nucleus lies
  // among those, so the next draw is from them alone. This needs no sorting, and few rounds.
  while (true) {
    int32_t token = logits.draw((generator() >> 11) * 0x1p-53);
    if (topP == 1 || values[token] == logits.getLargest() ||
        logits.weigh(std::nextafter(values[token], INFINITY), temperature) < nucleus)
      return token;
  }
}

void Sampler::remember(int32_t token) {
  size_t index = std::ranges::find(seen, token) - seen.begin();
  if (index == seen.size()) {
    seen.push_back(token);
    generatedCounts.push_back(0);
  }
  ++generatedCounts[index];
}

int32_t Sampler::choose(std::span<float> logits, std::span<const int32_t> mask) {
  if (logits.size() != vocabulary)
    fail("the model gave {} logits, but its vocabulary has {} tokens", logits.size(), vocabulary);
  adjust(logits);
  if (!mask.empty())
    applyMask(logits, mask);
  int32_t token = draw(logits);
  if (auto found = std::ranges::find(replaced, token, &TokenValues::value_type::first);
      found != replaced.end())
    logits[token] = found->second;
  suppressedNext.clear();
  if (repetitionPenalty != 1 || presencePenalty != 0 || frequencyPenalty != 0)
    remember(token);
  return token;
}

/// The logarithm of the softmax's divisor, and the likeliest tokens with their log-probabilities.
static std::pair<double, TokenValues> rankLogits(std::span<const float> values, int64_t count) {
  Logits logits(values);
  double sum = logits.weigh(findLogitAt(negligibleRatio, logits, 1), 1);
  double logSum = logits.getLargest() + std::log(sum);
  TokenValues likeliest;
  for (int32_t token : logits.listLikeliest(count))
    likeliest.emplace_back(token, values[token] - logSum);
  return {logSum, likeliest};
}

template <typename Element>
using Row = nb::ndarray<Element, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <typename Element>
static std::span<Element> getElements(const Row<Element> &row) {
  return row.is_valid() ? std::span(row.data(), row.size()) : std::span<Element>();
}

void python::defineSampler(nb::module_ &module) {
  nb::class_<Sampler>(module, "Sampler")
      .def(
          "__init__",
          [](Sampler *self, size_t vocabulary, TokenValues biases, float repetitionPenalty,
             float presencePenalty, float frequencyPenalty, std::vector<int32_t> suppressed,
             std::vector<int32_t> suppressedFirst, double temperature, int64_t topK, double topP,
             double minP, uint64_t seed, const std::vector<int32_t> &penalized) {
            new (self) Sampler{vocabulary,
                               std::move(biases),
                               repetitionPenalty,
                               presencePenalty,
                               frequencyPenalty,
                               std::move(suppressed),
                               std::move(suppressedFirst),
                               temperature,
                               topK,
                               topP,
                               minP,
                               std::mt19937_64(seed),
                               penalized,
                               std::vector<int32_t>(penalized.size())};
          },
          nb::kw_only(), "vocabulary"_a, "biases"_a, "repetition_penalty"_a, "presence_penalty"_a,
          "frequency_penalty"_a, "suppressed"_a, "suppressed_first"_a, "temperature"_a, "top_k"_a,
          "top_p"_a, "min_p"_a, "seed"_a, "penalized"_a)
      .def(
          "choose",
          [](Sampler &self, const Row<float> &logits, const Row<const int32_t> &mask) {
            return self.choose(getElements(logits), getElements(mask));
          },
          "logits"_a.noconvert(), "mask"_a.noconvert().none());
  module.def("rank_logits", [](const Row<const float> &logits, int64_t count) {
    return rankLogits(getElements(logits), count);
  });
}
