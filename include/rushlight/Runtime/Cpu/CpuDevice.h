#pragma once

#include "rushlight/Runtime/Device.h"

namespace rushlight {
class ThreadPool;
} // namespace rushlight

namespace rushlight::runtime {

/// Runs kernels on the threads of `pool`, in the host's own memory. It follows the setting that
/// GuardPages.h describes, and throws Error if that is wrong.
std::shared_ptr<Device> makeCpuDevice(std::shared_ptr<ThreadPool> pool);

} // namespace rushlight::runtime
