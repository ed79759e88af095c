#pragma once

#include "Context.h"
#include "rushlight/Runtime/Cuda/CudaDevice.h"

#include <functional>
#include <set>

namespace rushlight::cuda {

/// The memory of one GPU. What is dropped is kept for the next request of its size on its stream,
/// because the driver takes long to allocate, and may wait for the whole GPU to free. Live and idle
/// buffers together stay near the most that was ever live at once.
///
/// Dropping a buffer does not call the driver, so it may happen anywhere: during a capture, in a
/// forked child, or once its stream is gone. The pool must outlive its buffers. Thread-safe.
///
/// `cuMemFree` need not wait for kernels, and a caller's may still use a block that was lent. A
/// turn on the block's stream puts those before our later work, but only a caller can tell that the
/// stream still exists. Failing that we must wait for the whole context, which comes last because
/// it ends any capture in that context.
class MemoryPool {
public:
  explicit MemoryPool(Context &context) : context(context) {}

  /// Throws Error of the kind OutOfMemory.
  Buffer allocate(int64_t bytes, const Queue &queue);
  /// The same on behalf of `what`, unless so many more bytes are to be had.
  void require(std::string_view what, int64_t bytes, const Queue &queue);
  /// Idle memory does not count.
  int64_t getFreeBytes() const;
  static void lend(const Buffer &buffer, Borrower borrower);

  /// Keeps a stream, and so its arena, for a later call.
  void keepIdleStream(std::unique_ptr<runtime::Stream> stream);
  /// The one that was kept last, or null.
  std::unique_ptr<runtime::Stream> takeIdleStream();

  /// Frees the idle streams and buffers, but for those that were lent to other streams than this.
  void releaseIdleMemory(CUstream_st *stream) noexcept;
  /// Frees those too, and the caches of other libraries.
  void reclaimFromCallers();

private:
  struct Block {
    /// Missing if it is not used again: that of a capture, or one that was lent to any stream.
    std::optional<unsigned long long> streamId;
    int64_t bytes;
    Address address;
    bool isLent;

    auto operator<=>(const Block &) const = default;
  };
  struct Deleter;

  /// These give 0 if they find none.
  Address takeIdle(int64_t bytes, const Queue &queue);
  Address askDriver(int64_t bytes);
  Address allocateFresh(int64_t bytes, const Queue &queue);
  /// Frees more and more memory until `attempt` succeeds, and tells whether it has.
  bool makeRoom(const Queue &queue, const std::function<bool()> &attempt);
  bool holdsTooMuch(int64_t addedBytes) const;

  /// Frees the idle blocks that are chosen. If one of them was lent, it first calls `awaitCallers`.
  void freeIdleBlocks(const std::function<bool(const Block &)> &isChosen,
                      const std::function<void()> &awaitCallers);
  void freeBlocksInOrderOf(const Queue &queue);
  void freeAllBlocks();
  [[noreturn]] void failForMemory(std::string_view what, int64_t bytes) const;

  Context &context;
  // The bookkeeping mutex guards these.
  std::vector<std::unique_ptr<runtime::Stream>> idleStreams;
  /// The lowest address goes first, so that a call finds its buffers where the last call had them.
  std::set<Block> idle;
  int64_t idleBytes = 0, liveBytes = 0, peakLiveBytes = 0;
};

} // namespace rushlight::cuda
