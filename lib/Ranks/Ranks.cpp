#include "rushlight/Ranks/Ranks.h"

#include "Transport.h"
#include "rushlight/Formats/Release.h"
#include "rushlight/Runtime/Cpu/Launcher.h"

#include <algorithm>
#include <chrono>
#include <dlfcn.h>
#include <thread>
#include <unistd.h>
#include <utility>

using namespace rushlight;
using namespace std::chrono_literals;

/// How long a rank that fails listens for one that failed just before, and then for a lower one
/// that fails at the same time.
static constexpr int glanceMilliseconds = 10, electionMilliseconds = 300;
/// How long the others leave it to print its message.
static constexpr auto reportingTime = 5s;

bool rushlight::isOneOfSeveralRanks() {
  std::optional<LaunchedRank> launched = findLaunchedRank();
  return launched && !launched->isInherited && launched->count != 1;
}

bool rushlight::namesDevices(const Source &source) {
  // Bytecode holds these attributes as text too.
  return source.getBytes().find("#hal.device.") != std::string_view::npos;
}

void rushlight::yieldToFirstRank() {
  if (std::optional<LaunchedRank> launched = findLaunchedRank();
      launched && !launched->isInherited && launched->rank > 0)
    std::this_thread::sleep_for(reportingTime);
}

Ranks::Ranks(const std::string &prefix) {
  std::optional<LaunchedRank> launched = findLaunchedRank();
  RUSHLIGHT_ASSERT(launched);
  // Open MPI's own plugins look for its symbols globally.
#ifdef RUSHLIGHT_OPEN_MPI
  if (!dlopen(RUSHLIGHT_OPEN_MPI, RTLD_NOW | RTLD_GLOBAL))
    fail("this process is one of several ranks, but Open MPI cannot be loaded: {}. Install it, or "
         "for another MPI build Rushlight from its source",
         dlerror());
#endif
  void *library = dlopen((prefix + "/lib/rushlight/mpi.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  auto *open =
      reinterpret_cast<OpenTransport *>(library ? dlsym(library, openTransportName) : nullptr);
  if (!open)
    fail("this process is one of several ranks, but Rushlight's MPI support cannot be loaded: {}. "
         "It is built if Open MPI is installed",
         dlerror());
  // The callback outlives this object if one of the checks below fails.
  auto isJoined = std::make_shared<bool>(false);
  transport = open(placement.rank, placement.rankCount, [this, isJoined] {
    if (*isJoined)
      leave();
  });
  if (!transport)
    fail("the program cannot be split among the ranks, as MPI has been finalized");
  if (placement.rank != launched->rank ||
      placement.rankCount != launched->count.value_or(placement.rankCount))
    fail("this process was started as rank {}{}, but MPI calls it rank {} of {}; use the mpirun "
         "of the MPI that Rushlight was built with",
         launched->rank, launched->count ? format(" of {}", *launched->count) : "", placement.rank,
         placement.rankCount);
  // This makes all connections, so that a notice needs no help from its receiver.
  meet();
  *isJoined = true;
}

void Ranks::exchange(std::span<const Parcel> parcels) {
  if (forkDepth != getForkDepth())
    fail("a program that is split among ranks cannot be used in a forked child");
  if (hasLeft)
    fail("a program that is split among ranks cannot be used once MPI has been finalized");
  if (hasFailed)
    fail("the ranks have stopped after an earlier fault");
  auto checkNotices = [&] {
    for (auto [rank, met] : lastWords)
      if (met == Notice::failed)
        awaitEnd();
    for (auto [rank, met] : lastWords)
      if (met < meetings)
        fail("rank {} has ended, but the others go on; all must make the same calls", rank);
  };
  checkNotices();
  transport->start(parcels);
  while (std::optional<Notice> notice = transport->finish()) {
    lastWords[notice->rank] = notice->meetings;
    checkNotices();
  }
}

std::vector<int64_t> Ranks::meet(int64_t own) {
  // These outlive a failure, after which MPI may still touch them.
  mine = own;
  numbers.assign(placement.rankCount, own);
  std::vector<Parcel> parcels;
  for (int peer = 0; peer < placement.rankCount; ++peer)
    if (peer != placement.rank) {
      parcels.push_back({peer, true, reinterpret_cast<std::byte *>(&mine), sizeof(mine)});
      parcels.push_back({peer, false, reinterpret_cast<std::byte *>(&numbers[peer]), sizeof(mine)});
    }
  ++meetings;
  exchange(parcels);
  return numbers;
}

void Ranks::requireSame(std::string_view text, std::string_view complaint) {
  std::vector<int64_t> hashes = meet(std::hash<std::string_view>()(text));
  if (hashes[placement.rank] != hashes[0])
    fail("{}", complaint);
  if (std::ranges::count(hashes, hashes[0]) < placement.rankCount)
    awaitEnd();
}

void Ranks::requireSameProgram(const Source &source, BuildOptions options) {
  requireSame(thisRelease.compiler, "its build of Rushlight differs from that of rank 0");
  requireSame(source.getBytes(),
              format("its program, {}, differs from that of rank 0", source.name));
  options.placement.rank = 0;
  // Ranks may have GPUs of different kinds, as they may have different CPUs.
  if (!options.gpu.empty())
    options.gpu = "any";
  requireSame(toString(options),
              "its function, input types or compiler options differ from those of rank 0");
}

void Ranks::requireSameCall(const Signature &signature, const std::vector<HostTensor> &inputs) {
  SymbolValues symbols;
  bindSymbols(signature, inputs, symbols);
  std::vector<std::string> sizes;
  for (SymInt symbol : signature.getSymbols())
    sizes.push_back(format("{}={}", symbol, symbols.contains(symbol) ? symbols[symbol] : 0));
  std::string call = format("'{}' with the sizes {}", signature.name, sizes);
  requireSame(call, format("it calls {}, which is not what rank 0 calls", call));
}

void Ranks::shareSeed(Program &program, std::optional<uint64_t> seed) {
  program.setSeed(meet(seed ? *seed : makeFreshSeed())[0]);
}

void Ranks::collectWrittenInputs(const Signature &signature,
                                 const std::vector<HostTensor> &inputs) {
  std::vector<Parcel> parcels;
  for (size_t number = 0; number < inputs.size(); ++number) {
    const InputSpec &spec = signature.inputs[number];
    bool isSent = spec.holder == placement.rank;
    if (spec.isWritten && spec.holder > 0 && (isSent || placement.rank == 0))
      parcels.push_back({isSent ? 0 : spec.holder, isSent, inputs[number].data.get(),
                         inputs[number].type.getByteCount()});
  }
  exchange(parcels);
}

void Ranks::listen(int milliseconds) {
  auto end = std::chrono::steady_clock::now() + milliseconds * 1ms;
  do {
    while (std::optional<Notice> notice = transport->poll())
      lastWords[notice->rank] = notice->meetings;
    std::this_thread::sleep_for(1ms);
  } while (std::chrono::steady_clock::now() < end);
}

void Ranks::awaitEnd() {
  std::this_thread::sleep_for(reportingTime);
  transport->abort(1);
  _exit(1);
}

std::string Ranks::claimFault(std::string_view message) {
  auto yieldToRanksBelow = [&](int end) {
    for (auto [rank, met] : lastWords)
      if (met == Notice::failed && rank < end)
        awaitEnd();
  };
  if (isPresent() && !std::exchange(hasFailed, true)) {
    listen(glanceMilliseconds);
    yieldToRanksBelow(placement.rankCount);
    transport->post({placement.rank, Notice::failed});
    listen(electionMilliseconds);
    yieldToRanksBelow(placement.rank);
  }
  return format("rank {}: {}", placement.rank, message);
}

void Ranks::leave(int faultStatus) {
  if (!isPresent())
    return;
  hasLeft = true;
  if (hasFailed)
    transport->abort(faultStatus);
  transport->post({placement.rank, meetings});
  while (lastWords.size() + 1 < placement.rankCount)
    listen(0);
  for (auto [rank, met] : lastWords)
    if (met == Notice::failed)
      awaitEnd();
  transport->close();
}
