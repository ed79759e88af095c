/// GPUs and their contexts.
#include "Driver/Driver.h"

#include <sstream>

using namespace gpusim;

static thread_local std::vector<Device *> contextStack;

int Device::getMaxSharedBytes() const {
  if (architecture < 80)
    return 64 << 10;
  return (architecture == 80 ? 163 : architecture >= 90 && architecture < 120 ? 227 : 99) << 10;
}

std::vector<Device> &gpusim::getDevices() {
  static auto &devices = makeLasting<std::vector<Device>>();
  return devices;
}

int gpusim::getDriverVersion() { return readSetting("GPU_SIM_DRIVER", 12080); }

/// It ends at the first item that is not a number, as CUDA_VISIBLE_DEVICES does.
static std::vector<int> readList(const char *text) {
  std::vector<int> list;
  std::istringstream stream(text);
  for (int item = 0; stream >> item && item >= 0; stream.ignore())
    list.push_back(item);
  return list;
}

std::vector<Device> gpusim::findDevices() {
  const char *stated = std::getenv("GPU_SIM_ARCH"), *visible = std::getenv("CUDA_VISIBLE_DEVICES");
  std::vector<int> architectures = readList(stated ? stated : "80");
  requireValue(!architectures.empty(), "GPU_SIM_ARCH must be a list of numbers, such as 80,90");
  architectures.resize(readSetting("GPU_SIM_GPUS", architectures.size()), architectures.back());
  uint64_t bytes = readSetting("GPU_SIM_MEMORY", int64_t(16) << 30);
  std::vector<int> chosen = readList(visible ? visible : "");
  std::vector<Device> devices;
  for (size_t index = 0; index < (visible ? chosen : architectures).size(); ++index) {
    size_t physical = visible ? chosen[index] : index;
    if (physical >= architectures.size())
      break;
    devices.push_back({int(index), architectures[physical], bytes});
  }
  return devices;
}

void gpusim::checkIsUsable(const Device &device) {
  if (device.retainCount == 0)
    refuse(CUDA_ERROR_INVALID_CONTEXT, "the context has been released");
  if (device.failure != CUDA_SUCCESS)
    refuse(device.failure, "");
}

static Device &getTopOfStack() {
  if (contextStack.empty())
    refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  return *contextStack.back();
}

Device &gpusim::getCurrentDevice() {
  checkIsUsable(getTopOfStack());
  return getTopOfStack();
}

static Device &getDevice(CUdevice index) {
  if (index < 0 || index >= getDevices().size())
    refuse(CUDA_ERROR_INVALID_DEVICE, "there is no device {}", index);
  return getDevices()[index];
}

static Device *getDevice(CUcontext context) {
  for (Device &device : getDevices())
    if (device.getContext() == context && device.retainCount > 0)
      return &device;
  refuse(CUDA_ERROR_INVALID_CONTEXT, "there is no such context, or it has been released");
}

static int getAttribute(const Device &device, CUdevice_attribute attribute) {
  if (attribute >= CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X &&
      attribute <= CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)
    return maxBlock[attribute - CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X];
  if (attribute >= CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X &&
      attribute <= CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)
    return maxGrid[attribute - CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X];
  std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device.architecture / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device.architecture % 10},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, maxBlock[0]},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, defaultSharedBytes},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device.getMaxSharedBytes()},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 108},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, warpSize}};
  if (!values.contains(attribute))
    refuse(CUDA_ERROR_NOT_SUPPORTED, "the simulator lacks the attribute {}", int(attribute));
  return values[attribute];
}

CUresult cuDriverGetVersion(int *version) {
  return enterEarly(__func__, [&] { *version = getDriverVersion(); });
}

CUresult cuDeviceGetCount(int *count) {
  return enter(__func__, [&] { *count = getDevices().size(); });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return enter(__func__, [&] { *device = getDevice(ordinal).index; });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  return enter(__func__, [&] {
    requireValue(length > 0, "the length must be positive");
    std::snprintf(name, length, "Simulated sm_%d", getDevice(device).architecture);
  });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  return enter(__func__, [&] { *value = getAttribute(getDevice(device), attribute); });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  return enter(__func__, [&] { *bytes = getDevice(device).totalBytes; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return enter(__func__, [&] {
    ++getDevice(device).retainCount;
    *context = getDevice(device).getContext();
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return enter(__func__, [&] { --getDevice(getDevice(device).getContext())->retainCount; });
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return enter(__func__, [&] { ++getDevice(device).resetCount; });
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
  return enter(__func__, [&] {
    const Device &device = context ? *getDevice(context) : getTopOfStack();
    *id = device.resetCount * getDevices().size() + device.index + 1;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *isActive) {
  return enter(__func__, [&] {
    *isActive = getDevice(device).retainCount > 0;
    *flags = 0;
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return enter(__func__, [&] { contextStack.push_back(getDevice(context)); });
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  return enter(__func__, [&] {
    CUcontext top = getTopOfStack().getContext();
    contextStack.pop_back();
    if (context)
      *context = top;
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return enter(__func__, [&] {
    Device *device = context ? getDevice(context) : nullptr;
    if (!contextStack.empty())
      contextStack.pop_back();
    if (device)
      contextStack.push_back(device);
  });
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  return enter(__func__,
               [&] { *context = contextStack.empty() ? nullptr : getTopOfStack().getContext(); });
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return enter(__func__, [&] { *device = getTopOfStack().index; });
}
