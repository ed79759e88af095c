#pragma once

#include "rushlight/Formats/ProgramFile.h"
#include "rushlight/Runtime/Program.h"
#include "rushlight/Support/Forks.h"

#include <mutex>

namespace rushlight {

class Transport;

/// Whether a launcher has started this process, and may have started others.
bool isOneOfSeveralRanks();

/// Whether a program may be sharded. Only for such a one do the ranks start MPI.
bool namesDevices(const Source &source);

/// For a fault that comes before MPI, and that all ranks are likely to have. The launcher ends the
/// others once rank 0 has reported it, so they wait a while before they do.
void yieldToFirstRank();

/// The processes that mpirun has started. They take the same steps in the same order, and a fault
/// on one ends all, with one message. Where a method says "each", every rank must call it.
class Ranks final : public Messenger {
public:
  /// Each starts MPI, through `lib/rushlight/mpi.so` under `prefix`. Throws Error.
  explicit Ranks(const std::string &prefix);

  const Placement &getPlacement() const { return placement; }
  int getRank() const { return placement.rank; }

  void exchange(std::span<const Parcel> parcels) override;

  /// Each gives a number, and gets those of all.
  std::vector<int64_t> meet(int64_t own = 0);

  /// Each. Throws Error unless all are about to run the same program with the same options.
  void requireSameProgram(const Source &source, BuildOptions options);
  /// Each. Throws Error unless all are about to call the same function with the same sizes.
  void requireSameCall(const Signature &signature, const std::vector<HostTensor> &inputs);

  /// Each. Gives all the seed of rank 0, or a fresh one, as they repeat random ops for each other.
  void shareSeed(Program &program, std::optional<uint64_t> seed);

  /// Each. Brings to rank 0 the written inputs that other ranks hold.
  void collectWrittenInputs(const Signature &signature, const std::vector<HostTensor> &inputs);

  /// Tells the others that this rank has failed. If it is the one to say so, this returns the
  /// message with the rank named; else it waits to be ended.
  std::string claimFault(std::string_view message);

  /// Each, at the end. After a fault, this ends all ranks with that status. It also happens if the
  /// user's script finalizes MPI.
  void leave(int faultStatus = 1);

  /// For threads, which must take turns with the ranks.
  std::recursive_mutex mutex;

private:
  void requireSame(std::string_view text, std::string_view complaint);
  /// Notes the notices that come within so many milliseconds.
  void listen(int milliseconds);
  [[noreturn]] void awaitEnd();
  bool isPresent() const { return !hasLeft && forkDepth == getForkDepth(); }

  /// Never freed, as MPI may point into it until the process ends.
  Transport *transport = nullptr;
  Placement placement;
  int64_t meetings = 0, mine = 0;
  std::vector<int64_t> numbers;
  /// By rank, what the notices have said.
  std::map<int64_t, int64_t> lastWords;
  const int forkDepth = getForkDepth();
  bool hasFailed = false, hasLeft = false;
};

} // namespace rushlight
