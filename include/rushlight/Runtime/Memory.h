#pragma once

#include "rushlight/Support/Error.h"

#include <cstddef>
#include <memory>

namespace rushlight {

/// Every buffer that the runtime allocates starts on a cache line.
constexpr int64_t bufferAlignment = 64;
constexpr int64_t hugePageBytes = 2 << 20;

using Buffer = std::shared_ptr<std::byte>;

class OutOfMemory : public Error {
public:
  /// `what` needs `bytes` beyond those in use.
  OutOfMemory(std::string_view what, int64_t bytes);

  int64_t bytes;
};

/// The least of the installed memory, and the limits of cgroups and of `ulimit -v`.
int64_t getMemoryLimit();

/// Throws OutOfMemory unless so many more bytes are within the limit. Linux would grant them, and
/// kill the process once it used them.
void requireMemory(std::string_view what, int64_t bytes);

/// Uninitialised memory, on huge pages when it is large. Throws OutOfMemory.
Buffer allocateBuffer(int64_t bytes);

} // namespace rushlight
