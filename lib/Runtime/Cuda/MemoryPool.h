#pragma once

#include "Context.h"
#include "rushlight/Runtime/Device.h"

#include <set>

namespace rushlight::cuda {

/// The memory of one GPU. What is dropped is kept for the next request of its size on its stream,
/// because the driver takes long to allocate, and waits for the whole GPU to free. Live and idle
/// buffers together stay near the most that was ever live at once.
///
/// Dropping a buffer does not call the driver, so it may happen anywhere: during a capture, in a
/// forked child, or once its stream is gone. The pool must outlive its buffers. Thread-safe.
class MemoryPool {
public:
  explicit MemoryPool(const Context &context) : context(context) {}

  /// Throws Error of the kind OutOfMemory.
  Buffer allocate(int64_t bytes, const Queue &queue);
  /// The same on behalf of `what`, unless so many more bytes are free.
  void require(std::string_view what, int64_t bytes);
  /// Idle memory does not count.
  int64_t getFreeBytes() const;

  /// Keeps a stream, and so its arena, for a later call.
  void keepIdleStream(std::unique_ptr<runtime::Stream> stream);
  /// The one that was kept last, or null.
  std::unique_ptr<runtime::Stream> takeIdleStream();

  /// Frees the idle streams and buffers.
  void releaseIdleMemory() noexcept;

private:
  struct Block {
    /// Missing for memory of a capture, which is not used again.
    std::optional<unsigned long long> streamId;
    int64_t bytes;
    Address address;

    auto operator<=>(const Block &) const = default;
  };

  /// These give 0 if they find none.
  Address takeIdle(const Block &wanted);
  Address allocateFresh(int64_t bytes);
  bool holdsTooMuch(int64_t addedBytes) const;
  void freeIdleBlocks() noexcept;
  [[noreturn]] void failForMemory(std::string_view what, int64_t bytes) const;

  const Context &context;
  // The bookkeeping mutex guards these.
  std::vector<std::unique_ptr<runtime::Stream>> idleStreams;
  /// The lowest address goes first, so that a call finds its buffers where the last call had them.
  std::set<Block> idle;
  int64_t idleBytes = 0, liveBytes = 0, peakLiveBytes = 0;
};

} // namespace rushlight::cuda
