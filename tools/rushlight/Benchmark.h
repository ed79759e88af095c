#pragma once

#include <nlohmann/json_fwd.hpp>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace rushlight::tool {

struct BenchmarkOptions {
  /// Zero means as many as fit in about a second.
  int runs = 0;
  double warmUpSeconds = 0.2;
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
/// follows each of those, and is not timed.
std::vector<double> timeCalls(const std::function<void()> &call, const BenchmarkOptions &options,
                              const std::function<void()> &afterCall);

struct BenchmarkReport {
  std::string function;
  int threads = 0, kernels = 0;
  double compileMs = 0, loadMs = 0;
  std::vector<double> callMs;
};

/// These add the process's peak memory to the figures.
std::string formatReport(BenchmarkReport report);
nlohmann::ordered_json toJson(BenchmarkReport report);

} // namespace rushlight::tool
