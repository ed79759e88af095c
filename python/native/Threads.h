#pragma once

#include "rushlight/Runtime/Cpu/CpuDevice.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"

#include <optional>

namespace rushlight::python {

/// How many threads to use: `threads=`, else `RUSHLIGHT_THREADS`, else as many as PyTorch uses at
/// the time, if it is loaded, else the default. All methods need the GIL, and throw Error.
class Threads {
public:
  explicit Threads(std::optional<int> requested);

  int getCount() const;
  std::shared_ptr<ThreadPool> getPool();
  /// The CPU, with that pool.
  std::shared_ptr<runtime::Device> getDevice();

private:
  bool followsTorch;
  int countWithoutTorch;
  /// PyTorch's default may overlook a cgroup's quota, and the other ranks.
  int allowance = ThreadPool::maxThreads;
  std::shared_ptr<ThreadPool> pool;
  std::shared_ptr<runtime::Device> device;
};

} // namespace rushlight::python
