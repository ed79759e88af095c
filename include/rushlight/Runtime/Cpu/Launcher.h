/// What mpirun, srun and the like tell a process that they have started. It needs no MPI.
#pragma once

#include <optional>
#include <sys/types.h>
#include <vector>

namespace rushlight {

struct LaunchedRank {
  int rank;
  /// Missing if the launcher tells only MPI.
  std::optional<int> count;
  /// Whether this process has only inherited the variables from an ancestor that uses MPI. It then
  /// cannot join the other ranks.
  bool isInherited;
};

/// Missing if no launcher has started this process or an ancestor.
std::optional<LaunchedRank> findLaunchedRank();

/// Its number among the ranks on this machine. Missing if no launcher tells it.
std::optional<int> findLocalRank();

/// The part of a job that runs on this machine.
struct LocalJob {
  int rankCount;
  pid_t launcher;
  /// The processes that it has started so far, if Linux lists them.
  std::vector<pid_t> ranks;
};

/// Missing unless there are several ranks.
std::optional<LocalJob> findLocalJob();

} // namespace rushlight
