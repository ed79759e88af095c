#pragma once

namespace rushlight {

/// Which part of a program one process runs. The program's devices go to the ranks in blocks.
struct Placement {
  int rank = 0, rankCount = 1;
  /// Whether every rank gets the results, and not rank 0 alone.
  bool sharesResults = false;
  /// Whether a program of one device runs whole on each rank, where else it is an error.
  bool mayRunAlone = false;

  bool operator==(const Placement &) const = default;
};

} // namespace rushlight
