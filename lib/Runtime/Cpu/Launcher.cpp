#include "rushlight/Runtime/Cpu/Launcher.h"

#include "rushlight/Support/Format.h"
#include "rushlight/Support/Parse.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <unistd.h>

using namespace rushlight;

static std::optional<int> readNumber(const char *variable) {
  const char *setting = std::getenv(variable);
  return parseNumber<int>(setting ? setting : "");
}

/// The first piece of a process's file in /proc that `matches`, or nothing.
static std::string findPiece(pid_t process, const char *file, char separator, auto matches) {
  std::ifstream stream(format("/proc/{}/{}", process, file));
  for (std::string piece; std::getline(stream, piece, separator);)
    if (matches(piece))
      return piece;
  return {};
}

static pid_t findParent(pid_t process) {
  std::istringstream line(findPiece(
      process, "status", '\n', [](const std::string &text) { return text.starts_with("PPid:"); }));
  std::string key;
  pid_t parent = 0;
  line >> key >> parent;
  return parent;
}

/// This process's ancestors, from its parent up to the one that has set `variable`.
static std::vector<pid_t> listAncestors(const char *variable) {
  std::string setting = format("{}={}", variable, std::getenv(variable));
  auto isSetting = [&](const std::string &entry) { return entry == setting; };
  std::vector<pid_t> ancestors = {getppid()};
  while (!findPiece(ancestors.back(), "environ", '\0', isSetting).empty())
    ancestors.push_back(findParent(ancestors.back()));
  return ancestors;
}

static bool usesMpi(pid_t process) {
  return !findPiece(process, "maps", '\n', [](const std::string &mapping) {
            return mapping.find("/libmpi") != std::string::npos;
          }).empty();
}

std::optional<LaunchedRank> rushlight::findLaunchedRank() {
  // These are the variables of Open MPI, of the MPICH family, and of launchers with only PMIx.
  for (auto [rankName, countName] :
       {std::pair("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        std::pair("PMI_RANK", "PMI_SIZE"), std::pair("PMIX_RANK", "SLURM_STEP_NUM_TASKS")}) {
    std::optional<int> rank = readNumber(rankName), count = readNumber(countName);
    if (!rank || *rank < 0 || (count && *rank >= *count))
      continue;
    std::vector<pid_t> ancestors = listAncestors(rankName);
    return LaunchedRank{*rank, count, std::any_of(ancestors.begin(), ancestors.end() - 1, usesMpi)};
  }
  return std::nullopt;
}

std::optional<int> rushlight::findLocalRank() {
  // A shell under Slurm has the last of these too, without being a rank.
  if (findLaunchedRank())
    for (const char *variable : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"})
      if (std::optional<int> rank = readNumber(variable); rank >= 0)
        return rank;
  return std::nullopt;
}

/// Slurm lists the tasks of each node, as in `2(x3),1`.
static int countTasksOfNode(const char *list, int node) {
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, ',');) {
    size_t bracket = item.find("(x");
    std::string repeats = bracket == std::string::npos ? "1)" : item.substr(bracket + 2);
    node -= parseNumber<int>(repeats.substr(0, repeats.find(')'))).value_or(1);
    if (node < 0)
      return parseNumber<int>(item.substr(0, bracket)).value_or(1);
  }
  return 1;
}

static std::optional<LocalJob> describeJob(const char *variable, int rankCount) {
  if (rankCount <= 1)
    return std::nullopt;
  LocalJob job{rankCount, listAncestors(variable).back()};
  std::ifstream children(format("/proc/{}/task/{}/children", job.launcher, job.launcher));
  for (pid_t child = 0; children >> child;)
    job.ranks.push_back(child);
  return job;
}

std::optional<LocalJob> rushlight::findLocalJob() {
  for (const char *variable : {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"})
    if (std::optional<int> count = readNumber(variable))
      return describeJob(variable, *count);
  // An interactive shell under Slurm has this variable too, so a rank's must also be set.
  constexpr const char *variable = "SLURM_STEP_TASKS_PER_NODE";
  if (const char *tasks = std::getenv(variable);
      tasks && (readNumber("PMIX_RANK") || readNumber("PMI_RANK")))
    return describeJob(variable, countTasksOfNode(tasks, readNumber("SLURM_NODEID").value_or(0)));
  return std::nullopt;
}
