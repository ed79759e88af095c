/// What stands in for timings. A request is one instruction of one warp.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace gpusim {

struct Request;

struct KernelCounters {
  struct Traffic {
    /// Each request adds the 32-byte sectors that it touches, and the distinct bytes that it uses.
    int64_t requests = 0, sectors = 0, bytes = 0;
  };

  void countGlobal(const Request &request, bool isStore, int line);
  void countShared(const Request &request, int line);

  int64_t launches = 0, blocks = 0, instructions = 0, barriers = 0, matrixInstructions = 0;
  int64_t asyncCopies = 0, localRequests = 0, sharedRequests = 0;
  /// The passes through the banks beyond the least that each request's width needs.
  int64_t bankConflicts = 0;
  Traffic loads, stores;
  /// By the line of the PTX.
  std::map<int, int64_t> conflictsByLine, unusedBytesByLine;
};

struct Counters {
  std::string toJson() const;

  /// Of the driver's and cuBLAS's work.
  std::map<std::string, int64_t> events;
  /// Of each entry point.
  std::map<std::string, int64_t> calls;
  std::map<std::string, KernelCounters> kernels;
};

} // namespace gpusim
