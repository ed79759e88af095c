#include "rushlight/Runtime/Cuda/CudaDevice.h"

#include "CudaStream.h"
#include "rushlight/Support/Forks.h"

#include <utility>

using namespace rushlight;
using namespace rushlight::cuda;
using namespace rushlight::runtime;

namespace {
class CudaDevice final : public Device {
public:
  CudaDevice(int index, CUstream_st *stream)
      : Device({deviceKind, index}, /*usesHostMemory=*/false, cuda::inputAlignment),
        gpu(Gpu::get(index)), stream(stream) {}

  Buffer allocate(int64_t bytes) override {
    Queue queue = getQueue();
    Buffer buffer = gpu.memory.allocate(bytes, queue);
    if (queue.isCaptured()) {
      std::lock_guard lock(getBookkeepingMutex());
      capturedInputs.push_back(buffer);
    }
    return buffer;
  }

  void requireMemory(std::string_view what, int64_t bytes) override {
    gpu.memory.require(what, bytes, getQueue());
  }

  void releaseIdleMemory() override { gpu.memory.releaseIdleMemory(stream); }

  void copyToDevice(std::byte *target, const std::byte *source, int64_t bytes) override {
    gpu.copyToDevice(target, source, bytes, getQueue());
  }

  void copyToHost(std::byte *target, const std::byte *source, int64_t bytes) override {
    gpu.copyToHost(target, source, bytes, getQueue());
  }

  void copyWithin(std::byte *target, const std::byte *source, int64_t bytes) override {
    if (bytes > 0)
      takeTurn().driver.cuMemcpyDtoDAsync(toAddress(target), toAddress(source), bytes, stream);
  }

  void fillWithZeros(std::byte *target, int64_t bytes) override {
    if (bytes > 0)
      takeTurn().driver.cuMemsetD8Async(toAddress(target), 0, bytes, stream);
  }

  void wait() override { gpu.wait(getQueue()); }

  LoadedCode loadCode(const std::string &code, std::span<const std::string> symbols) override {
    return Module::load(gpu.context, code, symbols);
  }

  std::unique_ptr<Stream> openStream() override {
    Queue queue = getQueue();
    std::unique_ptr<Stream> opened = queue.isCaptured() ? nullptr : gpu.memory.takeIdleStream();
    if (!opened)
      opened = std::make_unique<CudaStream>(gpu);
    auto &own = static_cast<CudaStream &>(*opened);
    own.begin(queue);
    if (queue.isCaptured()) {
      std::lock_guard lock(getBookkeepingMutex());
      for (Buffer &input : std::exchange(capturedInputs, {}))
        own.keepForReplays(std::move(input));
    }
    return opened;
  }

  void closeStream(std::unique_ptr<Stream> closed) override {
    gpu.memory.keepIdleStream(std::move(closed));
  }

private:
  /// It is asked each time, as a capture may begin or end while this object lives.
  Queue getQueue() const { return gpu.context.examine(stream); }
  Context::Turn takeTurn() { return {gpu.context, getQueue()}; }

  Gpu &gpu;
  CUstream_st *stream;
  /// What was allocated during a capture, for the call that comes next. The bookkeeping mutex
  /// guards it.
  std::vector<Buffer> capturedInputs;
};
} // namespace

std::shared_ptr<Device> cuda::openDevice(int index, void *stream) {
  return std::make_shared<CudaDevice>(index, static_cast<CUstream_st *>(stream));
}

int64_t cuda::getFreeMemory(int index) {
  MemoryPool &memory = Gpu::get(index).memory;
  memory.releaseIdleMemory(nullptr);
  memory.reclaimFromCallers();
  return memory.getFreeBytes();
}
