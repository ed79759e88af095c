#include "DeferredDevice.h"

#include "rushlight/Runtime/Cpu/CpuDevice.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <sys/mman.h>

using namespace rushlight;
using namespace rushlight::runtime;
using namespace rushlight::test;

class DeferredDevice::Memory {
public:
  ~Memory() {
    for (std::span<std::byte> mapping : mappings)
      munmap(mapping.data(), mapping.size());
  }

  std::byte *allocate(int64_t bytes) {
    // The spare byte gives an empty buffer an address, and keeps the end of one out of the next.
    void *pages =
        mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    RUSHLIGHT_ASSERT(pages != MAP_FAILED);
    std::memset(pages, 0xa5, bytes);
    mprotect(pages, bytes + 1, PROT_NONE);
    auto *start = static_cast<std::byte *>(pages);
    mappings.emplace_back(start, bytes + 1);
    live[start] = bytes;
    liveBytes += bytes;
    return start;
  }

  void free(const std::byte *start) { liveBytes -= live.extract(start).mapped(); }

  bool contains(const std::byte *start, int64_t bytes) const {
    auto block = live.upper_bound(start);
    if (block == live.begin())
      return false;
    --block;
    return start + bytes <= block->first + block->second;
  }

  /// Opens the live buffers for as long as `action` runs.
  template <typename Action>
  void access(Action action) const {
    protect(PROT_READ | PROT_WRITE);
    action();
    protect(PROT_NONE);
  }

  int64_t liveBytes = 0;

private:
  void protect(int access) const {
    for (auto [start, bytes] : live)
      mprotect(const_cast<std::byte *>(start), bytes + 1, access);
  }

  std::vector<std::span<std::byte>> mappings;
  std::map<const std::byte *, int64_t> live;
};

class DeferredDevice::Queue final : public Stream {
public:
  explicit Queue(DeferredDevice &device) : device(device), cpu(device.cpu->openStream()) {}
  ~Queue() override { EXPECT_TRUE(pending.empty()) << "a stream ends with launches pending"; }

  Buffer allocate(int64_t bytes) override { return device.allocate(bytes); }
  Buffer allocateArena(int64_t bytes) override { return device.allocate(bytes); }

  void release(Buffer buffer) override {
    if (!pending.empty())
      released.push_back(std::move(buffer));
  }

  int launch(const KernelLaunch &launch) override {
    ++device.counts.launches;
    pending.push_back({launch,
                       {launch.arguments.begin(), launch.arguments.end()},
                       {launch.configuration.begin(), launch.configuration.end()}});
    return 1;
  }

  std::optional<Fault> synchronize() override {
    device.counts.waits += !pending.empty();
    device.memory->access([&] {
      for (Pending &each : pending)
        run(each);
    });
    pending.clear();
    released.clear();
    return cpu->synchronize();
  }

private:
  struct Pending {
    KernelLaunch launch;
    std::vector<int64_t> arguments, configuration;
  };

  void run(Pending &each) {
    each.launch.arguments = each.arguments;
    each.launch.configuration = each.configuration;
    for (int64_t address : each.launch.arguments.first(each.launch.pointerCount))
      ASSERT_TRUE(device.memory->contains(reinterpret_cast<std::byte *>(address), 0))
          << "a kernel gets memory that is freed, or is not its device's";
    cpu->launch(each.launch);
  }

  DeferredDevice &device;
  std::unique_ptr<Stream> cpu;
  std::vector<Pending> pending;
  std::vector<Buffer> released;
};

DeferredDevice::DeferredDevice(int index, int64_t capacity)
    : Device({"deferred", index}, /*usesHostMemory=*/false), memory(std::make_shared<Memory>()),
      cpu(makeCpuDevice(ThreadPool::share(2))), capacity(capacity) {}

Buffer DeferredDevice::allocate(int64_t bytes) {
  requireMemory("a buffer", bytes);
  return {memory->allocate(bytes), [memory = memory](std::byte *start) { memory->free(start); }};
}

void DeferredDevice::requireMemory(std::string_view what, int64_t bytes) {
  if (bytes > capacity - memory->liveBytes)
    fail(ErrorKind::OutOfMemory, "{} needs {} bytes on {}", what, bytes, id);
}

void DeferredDevice::copyToDevice(std::byte *target, const std::byte *source, int64_t bytes) {
  ++counts.copies;
  ASSERT_TRUE(memory->contains(target, bytes) && !memory->contains(source, 0));
  memory->access([&] { std::memcpy(target, source, bytes); });
}

void DeferredDevice::copyToHost(std::byte *target, const std::byte *source, int64_t bytes) {
  ++counts.copies;
  ASSERT_TRUE(memory->contains(source, bytes) && !memory->contains(target, 0));
  memory->access([&] { std::memcpy(target, source, bytes); });
}

LoadedCode DeferredDevice::loadCode(const std::string &code, std::span<const std::string> symbols) {
  return cpu->loadCode(code, symbols);
}

std::unique_ptr<Stream> DeferredDevice::openStream() { return std::make_unique<Queue>(*this); }

int64_t DeferredDevice::getLiveBytes() const { return memory->liveBytes; }
