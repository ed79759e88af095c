#pragma once

#include "rushlight/Runtime/Device.h"

namespace rushlight::test {

/// Runs the CPU's kernels, but is as awkward as a GPU:
/// - Its memory is mapped with no access except while it copies or runs, so the host crashes if it
///   touches any. Fresh memory holds garbage, and freed addresses are never used again.
/// - Launches run only when their stream is synchronised. The test fails if one then has a pointer
///   to anything but live memory of this device.
/// It is for one thread only.
class DeferredDevice final : public runtime::Device {
public:
  DeferredDevice(int index, int64_t capacity);

  Buffer allocate(int64_t bytes) override;
  void requireMemory(std::string_view what, int64_t bytes) override;
  void copyToDevice(std::byte *target, const std::byte *source, int64_t bytes) override;
  void copyToHost(std::byte *target, const std::byte *source, int64_t bytes) override;
  runtime::LoadedCode loadCode(const std::string &code,
                               std::span<const std::string> symbols) override;
  std::unique_ptr<runtime::Stream> openStream() override;

  int64_t getLiveBytes() const;

  struct Counts {
    int launches = 0;
    /// How often a stream was synchronised while it had launches pending.
    int waits = 0;
    int copies = 0;
  } counts;

private:
  class Memory;
  class Queue;

  /// Buffers share it, as they may outlive the device.
  std::shared_ptr<Memory> memory;
  std::shared_ptr<runtime::Device> cpu;
  int64_t capacity;
};

} // namespace rushlight::test
