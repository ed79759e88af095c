/// The memory of the host.
#pragma once

#include "rushlight/Support/Error.h"

#include <cstddef>
#include <memory>

namespace rushlight {

/// Every buffer that the runtime allocates starts on a cache line.
constexpr int64_t bufferAlignment = 64;
constexpr int64_t hugePageBytes = 2 << 20;

/// The start of some bytes, which it keeps alive. Outside this file they may be a device's.
using Buffer = std::shared_ptr<std::byte>;

/// Throws Error of the kind OutOfMemory: `what` needs `bytes` beyond those in use.
[[noreturn]] void failForMemory(std::string_view what, int64_t bytes);

/// The least of the installed memory, and the limits of cgroups and of `ulimit -v`.
int64_t getMemoryLimit();

/// Fails for memory unless so many more bytes are within the limit. Linux would grant them, and
/// kill the process once it used them.
void requireMemory(std::string_view what, int64_t bytes);

/// Uninitialised memory, on huge pages when it is large. May fail for memory.
Buffer allocateBuffer(int64_t bytes);

} // namespace rushlight
