#include "rushlight/Inspect/Profile.h"

#include "rushlight/Inspect/Report.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

using namespace rushlight;
using Json = nlohmann::ordered_json;
using Milliseconds = std::chrono::duration<double, std::milli>;
using Microseconds = std::chrono::duration<double, std::micro>;

Profile::Profile(const Plan &plan, size_t function, std::vector<LaunchDescription> descriptions)
    : functionName(plan.functions[function].signature.name) {
  for (const Launch &launch : plan.functions[function].routine.launches)
    sites.push_back({std::move(descriptions.at(sites.size())), size_t(launch.kernel)});
  for (const std::string &symbol : plan.kernels)
    totals.push_back({symbol.substr(symbol.find('.') + 1)});
}

void Profile::call(const std::function<void(CallObserver *)> &run) {
  events.clear();
  eventIntegers.clear();
  callStart = Clock::now();
  run(this);
  callEnd = Clock::now();
}

void Profile::endLaunch(size_t launch, std::span<const int64_t> integers, int threads) {
  events.push_back(
      {launch, launchStart, Clock::now(), threads, eventIntegers.size(), integers.size()});
  eventIntegers.insert(eventIntegers.end(), integers.begin(), integers.end());
}

std::span<const int64_t> Profile::getIntegers(const Event &event) const {
  return std::span(eventIntegers).subspan(event.firstInteger, event.integerCount);
}

void Profile::keepCall() {
  ++calls;
  callMilliseconds += Milliseconds(callEnd - callStart).count();
  for (const Event &event : events) {
    Site &site = sites[event.launch];
    Total &total = totals[site.kernel];
    if (!site.integers)
      total.sites.push_back(event.launch);
    if (auto integers = getIntegers(event);
        !site.integers || !std::ranges::equal(*site.integers, integers)) {
      site.integers.emplace(integers.begin(), integers.end());
      site.work = site.description.measure(integers);
    }
    total.launches += 1;
    total.milliseconds += Milliseconds(event.end - event.start).count();
    total.flops += site.work.flops;
    total.bytes += site.work.bytes;
  }
}

std::vector<Profile::Total> Profile::getMeans() const {
  std::vector<Total> means = totals;
  std::erase_if(means, [](const Total &total) { return total.sites.empty(); });
  for (Total &mean : means)
    for (double *figure : {&mean.launches, &mean.milliseconds, &mean.flops, &mean.bytes})
      *figure /= double(calls);
  std::ranges::sort(means, std::greater(), &Total::milliseconds);
  return means;
}

static void appendIfNew(std::vector<std::string> &list, const std::string &item) {
  if (std::ranges::find(list, item) == list.end())
    list.push_back(item);
}

std::vector<std::string> Profile::listExtents(const Total &total) const {
  std::vector<std::string> extents;
  for (size_t site : total.sites)
    appendIfNew(extents, sites[site].work.extents);
  return extents;
}

static double getBillionsPerSecond(double count, double milliseconds) {
  return milliseconds > 0 ? count / milliseconds / 1e6 : 0;
}

/// `aten.mm, aten.relu (lines 7-9)`.
static std::string summarize(const std::vector<SourceOp> &ops) {
  std::vector<std::string> names;
  std::set<unsigned> lines;
  for (const auto &[name, line, place] : ops) {
    appendIfNew(names, name);
    if (line != 0)
      lines.insert(line);
  }
  std::string text = names.empty() ? "a copy" : join(names, ", ");
  if (lines.size() > 1)
    return format("{} (lines {}-{})", text, *lines.begin(), *lines.rbegin());
  return lines.empty() ? text : format("{} (line {})", text, *lines.begin());
}

std::string Profile::formatTable() const {
  Table table({"kernel", ">launches", ">ms", ">share", ">GFLOP/s", ">GB/s", "extents",
               "source ops of the first launch"});
  double callMean = callMilliseconds / double(calls), rest = callMean;
  auto formatShare = [&](double time) { return formatFixed(100 * time / callMean, 1) + "%"; };
  for (const Total &mean : getMeans()) {
    std::vector<std::string> extents = listExtents(mean);
    table.add({mean.kernel, formatFixed(mean.launches, 0), formatFixed(mean.milliseconds, 3),
               formatShare(mean.milliseconds),
               formatFixed(getBillionsPerSecond(mean.flops, mean.milliseconds), 1),
               formatFixed(getBillionsPerSecond(mean.bytes, mean.milliseconds), 1),
               extents.front() + (extents.size() > 1 ? ", ..." : ""),
               summarize(sites[mean.sites.front()].description.sourceOps)});
    rest -= mean.milliseconds;
  }
  table.add({"outside kernels", "", formatFixed(rest, 3), formatShare(rest)});
  return format("\nA call by kernel, as the mean of {}\n{}", countOf(calls, "run"), table.format());
}

static Json listOps(const std::vector<SourceOp> &ops) {
  Json list = Json::array();
  for (const auto &[name, line, place] : ops)
    list.push_back({{"op", name}, {"line", line ? Json(line) : Json()}});
  return list;
}

Json Profile::toJson() const {
  Json rows = Json::array();
  for (const Total &mean : getMeans()) {
    Json ops = Json::array();
    for (size_t site : mean.sites)
      ops.push_back(listOps(sites[site].description.sourceOps));
    rows.push_back({{"kernel", mean.kernel},
                    {"launches", mean.launches},
                    {"ms", mean.milliseconds},
                    {"flops", mean.flops},
                    {"bytes", mean.bytes},
                    {"gflops_per_s", getBillionsPerSecond(mean.flops, mean.milliseconds)},
                    {"gb_per_s", getBillionsPerSecond(mean.bytes, mean.milliseconds)},
                    {"extents", listExtents(mean)},
                    {"source_ops", std::move(ops)}});
  }
  return rows;
}

std::string Profile::formatTrace() const {
  Json list = Json::array();
  auto add = [&](const std::string &name, const char *category, Clock::time_point start,
                 Clock::time_point end, Json details) {
    list.push_back({{"name", name},
                    {"cat", category},
                    {"ph", "X"},
                    {"ts", Microseconds(start - callStart).count()},
                    {"dur", Microseconds(end - start).count()},
                    {"pid", 1},
                    {"tid", 1},
                    {"args", std::move(details)}});
  };
  add(functionName, "call", callStart, callEnd, Json::object());
  for (const Event &event : events) {
    const Site &site = sites[event.launch];
    LaunchDescription::Work work = site.description.measure(getIntegers(event));
    add(totals[site.kernel].kernel, "kernel", event.start, event.end,
        {{"source_ops", summarize(site.description.sourceOps)},
         {"extents", work.extents},
         {"flops", work.flops},
         {"bytes", work.bytes},
         {"threads", event.threads}});
  }
  return formatJson({{"traceEvents", std::move(list)}, {"displayTimeUnit", "ms"}});
}
