#pragma once

#include <nlohmann/json_fwd.hpp>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace rushlight::tool {

struct BenchmarkOptions {
  /// Zero means as many as fit in `seconds`.
  int runs = 0;
  double seconds = 1, warmUpSeconds = 0.2;
  /// `ns`, `us`, `ms` or `s`, for the times of calls in the report that is not JSON.
  std::string timeUnit = "ms";
  bool printsJson = false, printsProfile = false;
  /// Where to write a Chrome trace, if anywhere.
  std::string tracePath;
};

class Stopwatch {
public:
  double getMilliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  }

private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start = Clock::now();
};

/// Warms up with at least one call, then gives the milliseconds of each timed call. `afterCall`
/// follows each of those, and is not timed. `decide` has the last word on whether a call follows.
std::vector<double> timeCalls(const std::function<void()> &call, const BenchmarkOptions &options,
                              const std::function<void()> &afterCall,
                              const std::function<bool(bool)> &decide);

int64_t getPeakBytes();

struct BenchmarkReport {
  std::string function;
  /// Empty on the CPU.
  std::string gpu;
  int threads = 0, kernels = 0;
  double compileMs = 0, loadMs = 0;
  std::vector<double> callMs;
  /// By rank.
  std::vector<int64_t> peakBytes;
};

std::string formatReport(BenchmarkReport report, const std::string &timeUnit);
nlohmann::ordered_json toJson(BenchmarkReport report);

} // namespace rushlight::tool
