#include "CpuStream.h"

#include "../Registers.h"

#include <utility>

using namespace rushlight;
using namespace rushlight::runtime;

Buffer CpuStream::allocate(int64_t bytes) {
  return guardSide == GuardSide::None ? allocateRecycled(bytes) : allocateGuarded(bytes, guardSide);
}

Buffer CpuStream::allocateArena(int64_t bytes) {
  arena.reserve(bytes);
  return arena.buffer;
}

int64_t CpuStream::reserveScratch(int64_t bytesPerThread, int threads) {
  int64_t bytes = multiplySizes(bytesPerThread, threads);
  if (guardSide == GuardSide::None)
    scratch.reserve(bytes);
  else
    scratch = {allocateGuarded(bytes, guardSide), bytes};
  if (bytesPerThread == 0 || threads == 1)
    return 0;
  // A thread's scratch memory stays where it is from kernel to kernel, and so stays in its cache.
  int64_t evenShare = scratch.bytes / pool->getThreadCount() / bufferAlignment * bufferAlignment;
  return std::max(evenShare, bytesPerThread);
}

int CpuStream::launch(const KernelLaunch &launch) {
  if (fault)
    return 0;
  RUSHLIGHT_ASSERT(launch.configuration.size() == CpuConfiguration::Size);
  scheduler.start(launch.itemCount, launch.configuration[CpuConfiguration::Cycles],
                  launch.configuration[CpuConfiguration::SetupCycles], pool->getThreadCount());
  int threads = scheduler.getThreadCount();
  int64_t stride = reserveScratch(launch.configuration[CpuConfiguration::ScratchBytes], threads);
  notes.assign(threads, {});

  auto kernel = reinterpret_cast<Kernel>(launch.kernel);
  auto work = [&](int thread) {
    scheduler.run(thread, [&](int64_t begin, int64_t end) {
      kernel(launch.arguments.data(), begin, end, scratch.buffer.get() + thread * stride,
             &notes[thread]);
    });
  };
  if (threads == 1)
    work(0);
  else
    pool->run(threads, std::ref(work));

  for (const KernelNotes &own : notes)
    if (own.fault >= 0 && !fault)
      fault = {launch.tag, own.fault, own.faultValue};
  return threads;
}

std::optional<Fault> CpuStream::synchronize() { return std::exchange(fault, std::nullopt); }
