/// A stand-in for the calls of libcudart with which PyTorch manages memory, streams and events.
/// With it in `LD_PRELOAD`, CUDA tensors live in the memory of whatever libcuda.so.1 is found.
///
/// PyTorch's own kernels are machine code, which the simulator cannot run, so each launch fails.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <dlfcn.h>
#include <map>
#include <mutex>
#include <utility>

static thread_local int currentDevice = 0;
static thread_local cudaError_t lastError = cudaSuccess;

/// The two APIs give the same numbers to the errors that matter here.
static cudaError_t note(CUresult result) {
  return result == CUDA_SUCCESS ? cudaSuccess : lastError = cudaError_t(result);
}

static void *findInDriver(const char *name) {
  static void *driver = [] {
    void *opened = dlopen("libcuda.so.1", RTLD_NOW);
    if (opened)
      reinterpret_cast<decltype(&cuInit)>(dlsym(opened, "cuInit"))(0);
    return opened;
  }();
  return driver ? dlsym(driver, name) : nullptr;
}

template <typename... Parameters, typename... Arguments>
static cudaError_t callDriver(CUresult (*function)(Parameters...), Arguments... arguments) {
  return note(function ? function(arguments...) : CUDA_ERROR_NOT_SUPPORTED);
}

// The second step lets cuda.h add the version to a name.
#define SPELL(name) #name
#define FIND(name) reinterpret_cast<decltype(&(name))>(findInDriver(SPELL(name)))
#define DRIVER(name, ...) callDriver(FIND(name) __VA_OPT__(, ) __VA_ARGS__)
#define IN_CONTEXT(name, ...) (enterContext(), DRIVER(name __VA_OPT__(, ) __VA_ARGS__))

static cudaError_t enterContext() {
  static std::mutex mutex;
  static std::map<int, CUcontext> contexts;
  std::lock_guard lock(mutex);
  CUcontext &context = contexts[currentDevice];
  if (!context)
    DRIVER(cuDevicePrimaryCtxRetain, &context, currentDevice);
  return DRIVER(cuCtxSetCurrent, context);
}

static CUdeviceptr toAddress(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// The headers choose the names.
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(lastError, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return lastError; }
cudaError_t cudaDriverGetVersion(int *version) { return DRIVER(cuDriverGetVersion, version); }
cudaError_t cudaGetDeviceCount(int *count) { return DRIVER(cuDeviceGetCount, count); }

cudaError_t cudaGetDevice(int *device) {
  *device = currentDevice;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  currentDevice = device;
  return enterContext();
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
  return DRIVER(cuDeviceGetAttribute, value, CUdevice_attribute(attribute), device);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
  *properties = {};
  properties->warpSize = 32;
  properties->maxThreadsPerBlock = properties->maxThreadsPerMultiProcessor = 1024;
  properties->multiProcessorCount = 1;
  cudaDeviceGetAttribute(&properties->major, cudaDevAttrComputeCapabilityMajor, device);
  cudaDeviceGetAttribute(&properties->minor, cudaDevAttrComputeCapabilityMinor, device);
  DRIVER(cuDeviceTotalMem, &properties->totalGlobalMem, device);
  return DRIVER(cuDeviceGetName, properties->name, int(sizeof(properties->name)), device);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *status) {
  *function = findInDriver(name);
  if (status)
    *status = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() { return IN_CONTEXT(cuCtxSynchronize); }

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
  return IN_CONTEXT(cuMemAlloc, reinterpret_cast<CUdeviceptr *>(pointer), bytes);
}

cudaError_t cudaFree(void *pointer) {
  return pointer ? IN_CONTEXT(cuMemFree, toAddress(pointer)) : enterContext();
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  return IN_CONTEXT(cuMemGetInfo, free, total);
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind == cudaMemcpyHostToDevice)
    return IN_CONTEXT(cuMemcpyHtoDAsync, toAddress(target), source, bytes, stream);
  if (kind == cudaMemcpyDeviceToHost)
    return IN_CONTEXT(cuMemcpyDtoHAsync, target, toAddress(source), bytes, stream);
  return IN_CONTEXT(cuMemcpyDtoDAsync, toAddress(target), toAddress(source), bytes, stream);
}

cudaError_t cudaMemsetAsync(void *target, int byte, size_t bytes, cudaStream_t stream) {
  return IN_CONTEXT(cuMemsetD8Async, toAddress(target), uint8_t(byte), bytes, stream);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int) {
  return IN_CONTEXT(cuStreamCreate, stream, flags);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return IN_CONTEXT(cuStreamSynchronize, stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return IN_CONTEXT(cuStreamQuery, stream); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return IN_CONTEXT(cuStreamWaitEvent, stream, event, flags);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus *status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status,
                                     unsigned long long *, cudaGraph_t *, const cudaGraphNode_t **,
                                     const cudaGraphEdgeData **, size_t *) {
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *) { return cudaSuccess; }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  return IN_CONTEXT(cuEventCreate, event, flags);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return IN_CONTEXT(cuEventRecord, event, stream);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return IN_CONTEXT(cuEventQuery, event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return IN_CONTEXT(cuEventSynchronize, event);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return IN_CONTEXT(cuEventDestroy, event); }

cudaError_t cudaLaunchKernel(const void *, dim3, dim3, void **, size_t, cudaStream_t) {
  return lastError = cudaErrorNoKernelImageForDevice;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier)
cudaError_t __cudaGetKernel(cudaKernel_t *, const void *) { return cudaSuccess; }

// NOLINTNEXTLINE(bugprone-reserved-identifier)
cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void **, size_t, cudaStream_t) {
  return lastError = cudaErrorNoKernelImageForDevice;
}
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
