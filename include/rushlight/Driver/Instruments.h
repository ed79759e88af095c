/// What a build can add to a program, or tell about it, to help find a fault.
#pragma once

#include "rushlight/Trace/Survey.h"

#include <functional>
#include <map>
#include <span>

namespace rushlight {

/// What a launch does.
struct LaunchDescription {
  struct Work {
    double flops = 0, bytes = 0;
    /// The extents of the parallel axes, then of the inner ones: `128x768 by 3072`.
    std::string extents;
  };

  /// In the order of the text.
  std::vector<SourceOp> sourceOps;
  /// The one that the kernel is built around: its matmul or convolution, or else its last.
  SourceOp mainOp;
  /// Is given the launch's integers.
  std::function<Work(std::span<const int64_t>)> measure;
};

/// A build with instruments always starts from the source, and is never cached.
struct Instruments {
  bool describesLaunches = false, checksFinite = false, keepsValues = false;
  /// With `checksFinite`: whether a result may not hold a NaN that no op has made either.
  bool followsGivenNaN = false;

  /// Set by the build: for each function, one entry for each of `Routine::launches`.
  std::map<std::string, std::vector<LaunchDescription>> launches;
  std::map<std::string, KeptValues> keptValues;
  std::map<std::string, Suspects> suspects;
};

} // namespace rushlight
