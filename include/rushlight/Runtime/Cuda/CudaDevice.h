/// NVIDIA GPUs. The driver is opened at first use, and these functions throw Error, of the kind
/// Unsupported, if it is missing or too old, or if the GPU is. All are thread-safe.
#pragma once

#include "rushlight/Runtime/Device.h"

namespace rushlight::cuda {

/// That of a `DeviceId`.
constexpr std::string_view deviceKind = "cuda";
/// The oldest architecture, as `parseArchitecture` counts.
constexpr int minCapability = 80;

struct GpuDescription {
  std::string name;
  /// As in `sm_90`.
  std::string architecture;
  int64_t memoryBytes;
};

/// It makes no context on the GPU.
GpuDescription describeGpu(int index);

/// What could be allocated now, once the memory that earlier calls have left is freed.
int64_t getFreeMemory(int index);

/// The GPU that `cuda` means: 0, but the ranks that mpirun starts on a machine take its GPUs in
/// turn.
int getDefaultGpu();

/// 90 for `sm_90`. Missing if the name has another form. It needs no driver.
std::optional<int> parseArchitecture(std::string_view name);

/// Whether the GPU runs code that was compiled for that architecture.
bool canRun(const GpuDescription &gpu, std::string_view architecture);

/// The GPU in its primary context, with all work on `stream`, which is a `CUstream` or
/// `cudaStream_t` of that context. Null is the default stream. This is cheap enough for each call:
/// all devices of one index share their memory, and their work runs in the order of its arrival.
///
/// A call may return before its kernels have run, and its buffers may be dropped at once.
std::shared_ptr<runtime::Device> openDevice(int index, void *stream = nullptr);

/// Where a caller's own kernels may use a buffer.
enum class Borrower : uint8_t { ItsOwnStream, AnyStream };

/// Must come before a caller's own kernels get a GPU's buffer. Its memory is then neither freed nor
/// reused before those have ended, even if it is dropped earlier.
void lend(const Buffer &buffer, Borrower borrower);

/// When a GPU's memory is short, `release` is asked to free what other libraries have cached. It is
/// not called for a stream that is being captured.
void setCacheReleaser(void (*release)());

} // namespace rushlight::cuda
