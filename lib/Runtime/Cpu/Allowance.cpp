/// Asks Linux how many threads and how much memory this process may use.
#include "rushlight/Runtime/Cpu/ThreadPool.h"

#include "rushlight/Runtime/Cpu/Affinity.h"
#include "rushlight/Runtime/Cpu/Launcher.h"
#include "rushlight/Runtime/Memory.h"
#include "rushlight/Support/Parse.h"

#include <algorithm>
#include <fstream>
#include <set>
#include <sys/resource.h>
#include <unistd.h>

using namespace rushlight;

static std::string readFirstWord(const std::string &path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

static int countPhysicalCores() {
  std::set<std::string> cores;
  for (int cpu : getAllowedCpus()) {
    std::string siblings =
        readFirstWord(format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return cores.size();
}

/// How many CPUs the time quota of a cgroup, of version 2 or 1, amounts to.
static int64_t readQuota(const std::string &group) {
  std::string quota, period;
  if (!(std::ifstream(format("/sys/fs/cgroup{}/cpu.max", group)) >> quota >> period)) {
    quota = readFirstWord(format("/sys/fs/cgroup/cpu{}/cpu.cfs_quota_us", group));
    period = readFirstWord(format("/sys/fs/cgroup/cpu{}/cpu.cfs_period_us", group));
  }
  int64_t time = parseNumber<int64_t>(quota).value_or(0);
  int64_t interval = parseNumber<int64_t>(period).value_or(0);
  return time > 0 && interval > 0 ? (time + interval - 1) / interval : ThreadPool::maxThreads;
}

static int64_t readMemoryLimit(const std::string &group) {
  std::string limit = readFirstWord(format("/sys/fs/cgroup{}/memory.max", group));
  if (limit.empty())
    limit = readFirstWord(format("/sys/fs/cgroup/memory{}/memory.limit_in_bytes", group));
  return parseNumber<int64_t>(limit).value_or(INT64_MAX);
}

/// The tightest limit among this process's cgroups and their ancestors.
static int64_t getCgroupLimit(int64_t (*read)(const std::string &group)) {
  int64_t limit = read("");
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    size_t start = line.find(":/");
    if (start == std::string::npos)
      continue;
    for (std::string group = line.substr(start + 1); !group.empty(); group.resize(group.rfind('/')))
      limit = std::min(limit, read(group));
  }
  return limit;
}

int64_t rushlight::getMemoryLimit() {
  static const int64_t bytes = [] {
    rlimit addresses{RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &addresses);
    uint64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return std::min<uint64_t>(
        {installed, addresses.rlim_cur, uint64_t(getCgroupLimit(readMemoryLimit))});
  }();
  return bytes;
}

/// The cores that are this rank's. The ranks on one machine divide the CPUs of their launcher,
/// unless it has bound each to its own.
static int64_t takeShareOfCores(const LocalJob &job) {
  std::vector<int> own = getAllowedCpus();
  int64_t cores = countPhysicalCores();
  int64_t jobCpus = std::max(getAffinity(job.launcher).size(), own.size());
  int64_t evenShare = cores * jobCpus / (job.rankCount * int64_t(own.size()));
  // The launcher may also have bound several ranks to the same CPUs.
  int64_t sharers =
      std::ranges::count_if(job.ranks, [&](pid_t rank) { return getAffinity(rank) == own; });
  return std::min(evenShare, cores / std::clamp<int64_t>(sharers, 1, job.rankCount));
}

int rushlight::getThreadAllowance() {
  int64_t allowance = getCgroupLimit(readQuota);
  if (std::optional<LocalJob> job = findLocalJob())
    allowance = std::min(allowance / job->rankCount, takeShareOfCores(*job));
  return std::clamp<int64_t>(allowance, 1, ThreadPool::maxThreads);
}

static std::string_view getThreadSetting() {
  const char *setting = std::getenv("RUSHLIGHT_THREADS");
  return setting ? setting : "";
}

bool rushlight::isThreadCountSet() { return !getThreadSetting().empty(); }

int rushlight::getDefaultThreadCount() {
  std::string_view setting = getThreadSetting();
  if (setting.empty())
    return std::min(countPhysicalCores(), getThreadAllowance());
  int count = parseNumber<int>(setting).value_or(0);
  if (count < 1 || count > ThreadPool::maxThreads)
    fail("RUSHLIGHT_THREADS is '{}', but must be a number from 1 to {}", setting,
         ThreadPool::maxThreads);
  return count;
}
