#pragma once

#include "Cublas.h"
#include "MemoryPool.h"

namespace rushlight::cuda {

/// All that the programs on one GPU share. It lasts as long as the process.
struct Gpu {
  /// Throws Error if there is no such GPU, or it is too old.
  static Gpu &get(int index);

  Gpu(int index, int capability) : context(index), capability(capability) {}

  /// These are done with the host's memory when they return, and throw Error during a capture. But
  /// a few bytes go to the device by value, which needs no wait and can be captured.
  void copyToDevice(std::byte *target, const std::byte *source, int64_t bytes, const Queue &queue);
  void copyToHost(std::byte *target, const std::byte *source, int64_t bytes, const Queue &queue);
  /// Waits for the stream, and for all our earlier work on others.
  void wait(const Queue &queue);

  Context context;
  MemoryPool memory{context};
  /// 90 for `sm_90`.
  const int capability;
  /// It is made at first use, and is used only in a turn.
  std::optional<Cublas> cublas;
};

} // namespace rushlight::cuda
