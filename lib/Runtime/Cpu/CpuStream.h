#pragma once

#include "Recycling.h"
#include "Scheduler.h"
#include "rushlight/Runtime/Cpu/GuardPages.h"
#include "rushlight/Runtime/Cpu/Kernel.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"

namespace rushlight::runtime {

/// Runs each launch at once, so nothing is ever pending.
class CpuStream final : public Stream {
public:
  explicit CpuStream(GuardSide guardSide) : guardSide(guardSide) {}

  /// An idle stream may pass to a device with other threads.
  void setPool(ThreadPool &threads) { pool = &threads; }

  Buffer allocate(int64_t bytes) override;
  Buffer allocateArena(int64_t bytes) override;
  void release(Buffer) override {}
  int launch(const KernelLaunch &launch) override;
  std::optional<Fault> synchronize() override;

private:
  /// Returns the distance between the scratch memory of one thread and that of the next.
  int64_t reserveScratch(int64_t bytesPerThread, int threads);

  const GuardSide guardSide;
  ThreadPool *pool = nullptr;
  Workspace arena, scratch;
  Scheduler scheduler;
  /// One for each thread of the current launch.
  std::vector<KernelNotes> notes;
  std::optional<Fault> fault;
};

} // namespace rushlight::runtime
