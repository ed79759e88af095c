/// Allocation, copies and fills. Where the documentation says that a call may synchronise, it does
/// not.
#include "Driver/Streams.h"

using namespace gpusim;

static CUdeviceptr toAddress(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

static std::byte *findBytes(CUdeviceptr address, size_t size, CUresult code) {
  Memory &memory = getMachine().memory;
  // Copies reach the memory of every GPU.
  const Allocation *nearest = memory.findNearest(address);
  Allocation &found = memory.find(address, size, nearest ? nearest->device : 0, code);
  return found.data + (address - found.start);
}

/// These check an address when a call is made, and again when its work runs.
static void checkNow(CUdeviceptr address, size_t size) {
  findBytes(address, size, CUDA_ERROR_INVALID_VALUE);
}
static std::byte *findLater(CUdeviceptr address, size_t size) {
  return findBytes(address, size, CUDA_ERROR_ILLEGAL_ADDRESS);
}

static bool isPinned(const void *pointer) {
  requireValue(pointer && toAddress(pointer) >> slotBits < firstWindow >> slotBits,
               "the host's pointer is null, or is an address on a device");
  return getMachine().memory.findNearest(toAddress(pointer));
}

static void copyOnDevice(CUdeviceptr target, CUdeviceptr source, size_t size, Stream &stream) {
  checkNow(target, size);
  checkNow(source, size);
  requireValue(target >= source + size || source >= target + size, "the two ranges overlap");
  stream.enqueue([=] { std::memcpy(findLater(target, size), findLater(source, size), size); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
  return enter(__func__, [&] {
    Stream &queue = getCurrentStream(stream);
    if (size == 0)
      return;
    copyOnDevice(target, source, size, queue);
    countEvent("copies_on_device");
    countEvent("bytes_on_device", size);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t size, CUstream stream) {
  return enter(__func__, [&] {
    Stream &queue = getCurrentStream(stream);
    if (size == 0)
      return;
    if (isPinned(source)) {
      copyOnDevice(target, toAddress(source), size, queue);
    } else {
      // The driver stages pageable memory before it returns.
      checkNow(target, size);
      queue.forbidCapture("a copy from pageable memory");
      const auto *first = static_cast<const std::byte *>(source);
      queue.enqueue([=, staged = std::vector(first, first + size)] {
        std::memcpy(findLater(target, size), staged.data(), size);
      });
    }
    countEvent("copies_to_device");
    countEvent("bytes_to_device", size);
  });
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t size, CUstream stream) {
  return enter(__func__, [&] {
    Stream &queue = getCurrentStream(stream);
    if (size == 0)
      return;
    if (isPinned(target)) {
      copyOnDevice(toAddress(target), source, size, queue);
    } else {
      checkNow(source, size);
      queue.forbidCapture("a copy to pageable memory");
      queue.enqueue([=] { std::memcpy(target, findLater(source, size), size); });
    }
    countEvent("copies_to_host");
    countEvent("bytes_to_host", size);
  });
}

template <typename T>
static void fill(CUdeviceptr target, T value, size_t count, CUstream stream) {
  Stream &queue = getCurrentStream(stream);
  if (count == 0)
    return;
  requireValue(target % sizeof(T) == 0, "the address is misaligned");
  checkNow(target, count * sizeof(T));
  queue.enqueue([=] {
    std::fill_n(reinterpret_cast<T *>(findLater(target, count * sizeof(T))), count, value);
  });
  countEvent("fills");
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t count, CUstream stream) {
  return enter(__func__, [&] { fill(target, value, count, stream); });
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, size_t count, CUstream stream) {
  return enter(__func__, [&] { fill(target, value, count, stream); });
}

static uint64_t getFreeBytes(const Device &device) {
  return device.totalBytes -
         std::min(device.totalBytes, getMachine().memory.getUsedBytes(device.index));
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return enter(__func__, [&] {
    uint64_t available = getFreeBytes(getCurrentDevice());
    *free = available - std::min<uint64_t>(available, readSetting("GPU_SIM_FILE_CACHE", 0));
    *total = getCurrentDevice().totalBytes;
  });
}

static uint64_t allocate(size_t size, bool isOnHost) {
  const Device &device = getCurrentDevice();
  checkUnsafeCall();
  requireValue(size > 0, "the size is 0");
  if ((!isOnHost && size > getFreeBytes(device)) || size >> (slotBits - 1))
    refuse(CUDA_ERROR_OUT_OF_MEMORY, "");
  countEvent("allocations");
  return getMachine().memory.allocate(isOnHost ? Allocation::host : device.index, size).start;
}

static void release(uint64_t address, bool isOnHost) {
  getCurrentDevice();
  checkUnsafeCall();
  Allocation *allocation = getMachine().memory.findNearest(address);
  requireValue(allocation && allocation->start == address &&
                   (allocation->device == Allocation::host) == isOnHost,
               "that is not the start of such an allocation, or it has been freed");
  getMachine().memory.release(*allocation);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  return enter(__func__, [&] { *address = allocate(size, /*isOnHost=*/false); });
}

CUresult cuMemFree(CUdeviceptr address) {
  return enter(__func__, [&] { release(address, /*isOnHost=*/false); });
}

CUresult cuMemAllocHost(void **pointer, size_t size) {
  return enter(__func__,
               [&] { *pointer = reinterpret_cast<void *>(allocate(size, /*isOnHost=*/true)); });
}

CUresult cuMemFreeHost(void *pointer) {
  return enter(__func__, [&] { release(toAddress(pointer), /*isOnHost=*/true); });
}
