#include "Configuration.h"

#include "rushlight/Support/Error.h"

#include <cstring>

using namespace rushlight;
using namespace rushlight::cuda;

// The limits of a grid's first two axes, and of a block.
static constexpr int64_t maxBlocks = std::numeric_limits<int32_t>::max(), maxSiblings = 65535,
                         maxThreads = 1024;

template <typename Fields>
static Fields take(std::span<const int64_t> &words) {
  RUSHLIGHT_ASSERT(words.size_bytes() >= sizeof(Fields));
  Fields fields;
  std::memcpy(&fields, words.data(), sizeof(Fields));
  words = words.subspan(sizeof(Fields) / sizeof(int64_t));
  return fields;
}

void Configuration::read(std::span<const int64_t> words) {
  settings = take<LaunchSettings<>>(words);
  RUSHLIGHT_ASSERT(settings.parameterWords <= maxParameterWords);
  RUSHLIGHT_ASSERT(settings.siblings >= 1 && settings.siblings <= maxSiblings);
  steps.clear();
  for (size_t number = 0; !words.empty(); ++number) {
    auto step = take<Step<>>(words);
    RUSHLIGHT_ASSERT(step.kind >= 0 && step.kind <= int64_t(StepKind::Gemm));
    bool isGemm = StepKind(step.kind) == StepKind::Gemm;
    Gemm<> gemm = isGemm ? take<Gemm<>>(words) : Gemm<>{};
    if (step.blocks <= 0)
      continue;
    if (!isGemm && step.blocks > maxBlocks)
      fail(ErrorKind::Unsupported,
           "the sizes of this call need a launch of {} blocks, and a GPU takes at most {}",
           step.blocks, maxBlocks);
    RUSHLIGHT_ASSERT(isGemm || (step.threads >= 1 && step.threads <= maxThreads &&
                                step.sharedBytes >= 0 && step.sharedBytes <= maxSharedBytes));
    steps.push_back({step, number, gemm});
  }
}
