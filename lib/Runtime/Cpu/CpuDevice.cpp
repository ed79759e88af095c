#include "rushlight/Runtime/Cpu/CpuDevice.h"

#include "ConstantMemory.h"
#include "CpuStream.h"
#include "KernelLibrary.h"
#include "Sharing.h"

#include <cstring>

using namespace rushlight;
using namespace rushlight::runtime;

namespace {
/// With guard pages it counts as having memory of its own, so that inputs and weights are copied
/// between such pages too.
class CpuDevice final : public Device {
public:
  CpuDevice(std::shared_ptr<ThreadPool> pool, GuardSide guardSide)
      : Device({}, /*usesHostMemory=*/guardSide == GuardSide::None), pool(std::move(pool)),
        guardSide(guardSide) {}

  Buffer allocate(int64_t bytes) override {
    return guardSide == GuardSide::None ? allocateBuffer(bytes) : allocateGuarded(bytes, guardSide);
  }

  void requireMemory(std::string_view what, int64_t bytes) override {
    rushlight::requireMemory(what, bytes);
  }

  void releaseIdleMemory() override { rushlight::releaseIdleMemory(); }

  Buffer shareConstant(Buffer buffer, int64_t bytes) override {
    if (guardSide == GuardSide::None)
      buffer = moveToHugePages(std::move(buffer), bytes);
    return shareEqualBuffer(std::move(buffer), bytes);
  }

  void copyToDevice(std::byte *target, const std::byte *source, int64_t bytes) override {
    std::memcpy(target, source, bytes);
  }

  void copyToHost(std::byte *target, const std::byte *source, int64_t bytes) override {
    std::memcpy(target, source, bytes);
  }

  LoadedCode loadCode(const std::string &code, std::span<const std::string> symbols) override {
    return loadKernelLibrary(code, symbols);
  }

  std::unique_ptr<Stream> openStream() override {
    std::unique_ptr<Stream> stream = guardSide == GuardSide::None ? takeIdleStream() : nullptr;
    if (!stream)
      stream = std::make_unique<CpuStream>(guardSide);
    static_cast<CpuStream &>(*stream).setPool(*pool);
    return stream;
  }

  void closeStream(std::unique_ptr<Stream> stream) override {
    if (guardSide == GuardSide::None)
      keepIdleStream(std::move(stream));
  }

private:
  std::shared_ptr<ThreadPool> pool;
  GuardSide guardSide;
};
} // namespace

std::shared_ptr<Device> runtime::makeCpuDevice(std::shared_ptr<ThreadPool> pool) {
  return std::make_shared<CpuDevice>(std::move(pool), getGuardSide());
}
