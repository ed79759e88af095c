#pragma once

#include "rushlight/Driver/Instruments.h"
#include "rushlight/Runtime/Program.h"

#include <nlohmann/json_fwd.hpp>

#include <chrono>

namespace rushlight {

/// Where the time of a function's calls goes.
class Profile final : private CallObserver {
public:
  Profile(const Plan &plan, size_t function, std::vector<LaunchDescription> descriptions);

  /// `run` calls the function with that observer. A call counts only once it is kept, which takes
  /// time and so is a step of its own.
  void call(const std::function<void(CallObserver *)> &run);
  void keepCall();

  /// A row for each kernel, the slowest first, with the mean of the calls that were kept.
  std::string formatTable() const;
  nlohmann::ordered_json toJson() const;
  /// The last call, in Chrome's trace event format.
  std::string formatTrace() const;

private:
  using Clock = std::chrono::steady_clock;

  struct Event {
    size_t launch;
    Clock::time_point start, end;
    int threads;
    /// Where the launch's integers lie in `eventIntegers`.
    size_t firstInteger, integerCount;
  };
  struct Site {
    LaunchDescription description;
    size_t kernel;
    /// The work is worked out again only if the integers change.
    std::optional<std::vector<int64_t>> integers;
    LaunchDescription::Work work;
  };
  struct Total {
    std::string kernel;
    double launches = 0, milliseconds = 0, flops = 0, bytes = 0;
    /// In the order in which they first ran.
    std::vector<size_t> sites;
  };

  bool timesLaunches() const override { return true; }
  void beginLaunch(size_t) override { launchStart = Clock::now(); }
  void endLaunch(size_t launch, std::span<const int64_t> integers, int threads) override;

  std::span<const int64_t> getIntegers(const Event &event) const;
  std::vector<Total> getMeans() const;
  std::vector<std::string> listExtents(const Total &total) const;

  std::string functionName;
  std::vector<Site> sites;
  std::vector<Total> totals;
  int64_t calls = 0;
  double callMilliseconds = 0;

  std::vector<Event> events;
  std::vector<int64_t> eventIntegers;
  Clock::time_point callStart, callEnd, launchStart;
};

} // namespace rushlight
