#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace rushlight {

/// Every buffer that the runtime allocates starts on a cache line.
constexpr int64_t bufferAlignment = 64;
constexpr int64_t hugePageBytes = 2 << 20;

using Buffer = std::shared_ptr<std::byte>;

/// Uninitialised memory, on huge pages when it is large. Throws Error if there is not enough.
Buffer allocateBuffer(int64_t bytes);

/// Keeps freed buffers for the next request of their size, so that a steady-state call touches no
/// fresh pages. It holds no more than its buffers have ever needed at once. Thread-safe; buffers
/// may outlive the pool.
class BufferPool {
public:
  BufferPool();
  Buffer allocate(int64_t bytes);

private:
  struct State;
  std::shared_ptr<State> state;
};

} // namespace rushlight
