#include "Gpu.h"

#include "rushlight/Runtime/Cpu/Launcher.h"
#include "rushlight/Runtime/Cuda/CudaDevice.h"
#include "rushlight/Support/Parse.h"

#include <array>
#include <cstring>
#include <map>

using namespace rushlight;
using namespace rushlight::cuda;

std::optional<int> cuda::parseArchitecture(std::string_view name) {
  if (!consumePrefix(name, "sm_") || name.starts_with('0') || name.starts_with('-'))
    return std::nullopt;
  return parseNumber<int>(name);
}

bool cuda::canRun(const GpuDescription &gpu, std::string_view architecture) {
  // The driver assembles PTX for any GPU that is not older than its target.
  std::optional<int> needed = parseArchitecture(architecture);
  return needed && needed <= parseArchitecture(gpu.architecture);
}

int cuda::getDefaultGpu() { return findLocalRank().value_or(0) % getDriver().gpuCount; }

GpuDescription cuda::describeGpu(int index) {
  const Driver &driver = getDriver();
  if (index < 0 || index >= driver.gpuCount)
    fail(ErrorKind::Unsupported, "there is no cuda:{}: the NVIDIA driver finds {}, from cuda:0 on",
         index, countOf(driver.gpuCount, "GPU"));
  int device = 0, major = 0, minor = 0;
  size_t memoryBytes = 0;
  std::array<char, 256> name{};
  driver.cuDeviceGet(&device, index);
  driver.cuDeviceGetName(name.data(), name.size() - 1, device);
  driver.cuDeviceGetAttribute(&major, DeviceAttribute::CapabilityMajor, device);
  driver.cuDeviceGetAttribute(&minor, DeviceAttribute::CapabilityMinor, device);
  driver.cuDeviceTotalMem(&memoryBytes, device);
  int capability = major * 10 + minor;
  if (capability < minCapability)
    fail(ErrorKind::Unsupported,
         "the GPU is too old: cuda:{} ({}) is sm_{}, and Rushlight needs sm_{} or later", index,
         name.data(), capability, minCapability);
  return {name.data(), format("sm_{}", capability), int64_t(memoryBytes)};
}

Gpu &Gpu::get(int index) {
  // This comes first, as a forked child may find the mutex locked.
  getDriver();
  static std::mutex mutex;
  static auto &gpus = *new std::map<int, Gpu>;
  std::lock_guard lock(mutex);
  if (auto found = gpus.find(index); found != gpus.end())
    return found->second;
  int capability = *parseArchitecture(describeGpu(index).architecture);
  return gpus.try_emplace(index, index, capability).first->second;
}

/// Runs `copy(driver)` after all our earlier work, and waits for it. It holds no turn meanwhile, as
/// a copy of pageable memory may block.
template <typename Copy>
static void runAndWait(Context &context, const Queue &queue, Copy copy) {
  if (queue.isCaptured())
    fail(ErrorKind::Usage,
         "the host cannot wait for a stream that is being captured, or copy tensors through it");
  {
    Context::Turn turn(context, queue);
  }
  Context::Scope scope(context);
  copy(scope.driver);
  scope.driver.cuStreamSynchronize(queue.stream);
}

void Gpu::wait(const Queue &queue) {
  runAndWait(context, queue, [](const Driver &) {});
}

void Gpu::copyToDevice(std::byte *target, const std::byte *source, int64_t bytes,
                       const Queue &queue) {
  if (bytes > int64_t(sizeof(int64_t))) {
    runAndWait(context, queue, [&](const Driver &driver) {
      driver.cuMemcpyHtoDAsync(toAddress(target), source, bytes, queue.stream);
    });
    return;
  }
  Context::Turn turn(context, queue);
  unsigned word = 0;
  bool isWords = bytes % sizeof(word) == 0 && toAddress(target) % sizeof(word) == 0;
  for (int64_t offset = 0; offset < bytes; offset += isWords ? sizeof(word) : 1) {
    if (isWords) {
      std::memcpy(&word, source + offset, sizeof(word));
      turn.driver.cuMemsetD32Async(toAddress(target) + offset, word, 1, queue.stream);
    } else {
      turn.driver.cuMemsetD8Async(toAddress(target) + offset, uint8_t(source[offset]), 1,
                                  queue.stream);
    }
  }
}

void Gpu::copyToHost(std::byte *target, const std::byte *source, int64_t bytes,
                     const Queue &queue) {
  if (bytes > 0)
    runAndWait(context, queue, [&](const Driver &driver) {
      driver.cuMemcpyDtoHAsync(target, toAddress(source), bytes, queue.stream);
    });
}
