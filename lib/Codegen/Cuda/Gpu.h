#pragma once

#include <cstdint>
#include <string>

namespace rushlight::codegen::ptx {

constexpr int64_t warpSize = 32;
constexpr int64_t maxBlockThreads = 1024;
/// The most that one thread loads or stores at once.
constexpr int64_t maxAccessBytes = 16;

/// The GPU to generate code for.
struct Gpu {
  /// As in `sm_80`, and that number.
  std::string name;
  int64_t architecture;
  /// Those of the largest GPU of the architecture. Sums are split by this figure and never by the
  /// device at hand, so a program has the same bits on all.
  int64_t multiprocessors;
  /// Whether matmuls and convolutions may round f32 operands to TF32.
  bool allowsTf32;

  /// The latest known one that is not later than `name`. Throws Error if there is none.
  static Gpu get(const std::string &name, bool allowsTf32);
};

} // namespace rushlight::codegen::ptx
