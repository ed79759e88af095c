#include "LoadingProgress.h"

#include "rushlight/Support/Format.h"

#include <iostream>
#include <unistd.h>

using namespace rushlight;
using namespace rushlight::tool;

static constexpr std::string_view clearLine = "\r\033[K";

LoadingProgress::LoadingProgress(const std::vector<WeightSpec> &weights) {
  for (const WeightSpec &weight : weights)
    totalBytes += weight.type.getByteCount();
}

LoadingProgress::~LoadingProgress() {
  if (isShown)
    std::cerr << clearLine;
}

void LoadingProgress::begin(const WeightSpec &weight) {
  constexpr int64_t megabyte = 1000000;
  if (Clock::now() >= nextUpdate && isatty(STDERR_FILENO)) {
    std::cerr << format("{}Loading weights: {} of {} MB", clearLine, loadedBytes / megabyte,
                        totalBytes / megabyte);
    nextUpdate = Clock::now() + std::chrono::milliseconds(100);
    isShown = true;
  }
  loadedBytes += weight.type.getByteCount();
}
