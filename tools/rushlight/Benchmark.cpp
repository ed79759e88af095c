#include "Benchmark.h"

#include "rushlight/Support/Format.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <sstream>

using namespace rushlight;
using namespace rushlight::tool;

std::vector<double> tool::timeCalls(const std::function<void()> &call,
                                    const BenchmarkOptions &options,
                                    const std::function<void()> &afterCall,
                                    const std::function<bool(bool)> &decide) {
  constexpr size_t minDefaultRuns = 5, maxDefaultRuns = 100000;
  Stopwatch warmUp;
  do
    call();
  while (decide(warmUp.getMilliseconds() < options.warmUpSeconds * 1000));

  std::vector<double> times;
  Stopwatch total;
  auto wantsMore = [&] {
    if (options.runs > 0)
      return times.size() < options.runs;
    return times.size() <
           (total.getMilliseconds() < options.seconds * 1000 ? maxDefaultRuns : minDefaultRuns);
  };
  while (decide(wantsMore())) {
    Stopwatch one;
    call();
    times.push_back(one.getMilliseconds());
    afterCall();
  }
  return times;
}

/// getrusage would also count the parent's memory from before the exec.
int64_t tool::getPeakBytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";)
    ;
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

static std::string formatTime(double milliseconds, const std::string &unit = "ms") {
  double time = milliseconds * (unit == "ns" ? 1e6 : unit == "us" ? 1e3 : unit == "s" ? 1e-3 : 1);
  double scale = time < 1e-2 ? 1e7 : time < 1 ? 1e4 : time < 100 ? 1e2 : 1;
  std::ostringstream text;
  text << std::setprecision(12) << std::round(time * scale) / scale << ' ' << unit;
  return text.str();
}

static double sortAndGetMedian(std::vector<double> &times) {
  std::ranges::sort(times);
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

nlohmann::ordered_json tool::toJson(BenchmarkReport report) {
  std::vector<double> &times = report.callMs;
  double median = sortAndGetMedian(times);
  std::vector<double> peaks;
  for (int64_t bytes : report.peakBytes)
    peaks.push_back(double(bytes) / 1e6);
  return {{"function", report.function},
          {"compile_ms", report.compileMs},
          {"load_ms", report.loadMs},
          {"median_ms", median},
          {"min_ms", times.front()},
          {"max_ms", times.back()},
          {"runs", times.size()},
          {"threads", report.threads},
          {"kernels", report.kernels},
          {"peak_rss_mb", std::ranges::max(peaks)},
          {"ranks", peaks.size()},
          {"peak_rss_mb_by_rank", peaks},
          {"device", report.gpu.empty() ? "cpu" : report.gpu}};
}

std::string tool::formatReport(BenchmarkReport report, const std::string &timeUnit) {
  std::vector<double> &times = report.callMs;
  double median = sortAndGetMedian(times);
  std::vector<int64_t> peaks;
  for (int64_t bytes : report.peakBytes)
    peaks.push_back(std::lround(double(bytes) / 1e6));
  return format("@{} on {}{}\n"
                "  compile      {} for {}\n"
                "  load         {}\n"
                "  call         {} median of {} (from {} to {})\n"
                "  peak memory  {} MB\n",
                report.function, peaks.size() > 1 ? format("{} ranks of ", peaks.size()) : "",
                report.gpu.empty() ? countOf(report.threads, "thread") : report.gpu,
                formatTime(report.compileMs), countOf(report.kernels, "kernel"),
                formatTime(report.loadMs), formatTime(median, timeUnit),
                countOf(times.size(), "run"), formatTime(times.front(), timeUnit),
                formatTime(times.back(), timeUnit), join(peaks, ", "));
}
