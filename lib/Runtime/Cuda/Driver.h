/// The part of NVIDIA's driver API that we use, declared here so that building needs no toolkit.
/// test/runtime/Cuda/Declarations.cpp checks all of it against cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <dlfcn.h>
#include <string>

// The driver's opaque types, under its own names.
// NOLINTBEGIN(readability-identifier-naming)
struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUkern_st;
struct CUmod_st;
struct CUstream_st;
// NOLINTEND(readability-identifier-naming)

namespace rushlight::cuda {

/// That of CUDA 12.0, which reads PTX 8.0 and has all the functions below.
constexpr int minDriverVersion = 12000;

using Address = unsigned long long;

enum class Result : unsigned {
  Success = 0,
  OutOfMemory = 2,
  NotInitialized = 3,
  StubLibrary = 34,
  NoDevice = 100,
  UnsupportedPtxVersion = 222,
  ContextIsDestroyed = 709,
};
enum class DeviceAttribute : unsigned { CapabilityMajor = 75, CapabilityMinor = 76 };
enum class FunctionAttribute : unsigned { MaxDynamicSharedBytes = 8 };
enum class JitOption : unsigned { ErrorLog = 5, ErrorLogBytes = 6 };
enum class CaptureMode : unsigned { Relaxed = 2 };
enum class CaptureStatus : unsigned { None = 0 };
constexpr unsigned eventWithoutTiming = 2;

struct KernelNodeParameters {
  CUfunc_st *function;
  unsigned gridX, gridY, gridZ, blockX, blockY, blockZ, sharedBytes;
  void **parameters, **extra;
  /// These two count only if `function` is null.
  CUkern_st *kernel;
  CUctx_st *context;
};

/// Each function, the suffix that cuda.h gives its symbol, and its parameters.
#define RUSHLIGHT_DRIVER_FUNCTIONS(X)                                                              \
  X(cuDriverGetVersion, "", int *)                                                                 \
  X(cuInit, "", unsigned)                                                                          \
  X(cuGetErrorName, "", Result, const char **)                                                     \
  X(cuGetErrorString, "", Result, const char **)                                                   \
  X(cuDeviceGetCount, "", int *)                                                                   \
  X(cuDeviceGet, "", int *, int)                                                                   \
  X(cuDeviceGetName, "", char *, int, int)                                                         \
  X(cuDeviceGetAttribute, "", int *, DeviceAttribute, int)                                         \
  X(cuDeviceTotalMem, "_v2", size_t *, int)                                                        \
  X(cuDevicePrimaryCtxRetain, "", CUctx_st **, int)                                                \
  X(cuCtxPushCurrent, "_v2", CUctx_st *)                                                           \
  X(cuCtxPopCurrent, "_v2", CUctx_st **)                                                           \
  X(cuCtxGetId, "", CUctx_st *, unsigned long long *)                                              \
  X(cuCtxSynchronize, "")                                                                          \
  X(cuThreadExchangeStreamCaptureMode, "", CaptureMode *)                                          \
  X(cuMemGetInfo, "_v2", size_t *, size_t *)                                                       \
  X(cuMemAlloc, "_v2", Address *, size_t)                                                          \
  X(cuMemFree, "_v2", Address)                                                                     \
  X(cuMemcpyHtoDAsync, "_v2", Address, const void *, size_t, CUstream_st *)                        \
  X(cuMemcpyDtoHAsync, "_v2", void *, Address, size_t, CUstream_st *)                              \
  X(cuMemcpyDtoDAsync, "_v2", Address, Address, size_t, CUstream_st *)                             \
  X(cuMemsetD8Async, "", Address, unsigned char, size_t, CUstream_st *)                            \
  X(cuMemsetD32Async, "", Address, unsigned, size_t, CUstream_st *)                                \
  X(cuModuleLoadDataEx, "", CUmod_st **, const void *, unsigned, JitOption *, void **)             \
  X(cuModuleUnload, "", CUmod_st *)                                                                \
  X(cuModuleGetFunction, "", CUfunc_st **, CUmod_st *, const char *)                               \
  X(cuFuncSetAttribute, "", CUfunc_st *, FunctionAttribute, int)                                   \
  X(cuLaunchKernel, "", CUfunc_st *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,   \
    unsigned, CUstream_st *, void **, void **)                                                     \
  X(cuStreamGetCtx, "", CUstream_st *, CUctx_st **)                                                \
  X(cuStreamGetId, "", CUstream_st *, unsigned long long *)                                        \
  X(cuStreamIsCapturing, "", CUstream_st *, CaptureStatus *)                                       \
  X(cuStreamWaitEvent, "", CUstream_st *, CUevent_st *, unsigned)                                  \
  X(cuStreamSynchronize, "", CUstream_st *)                                                        \
  X(cuEventCreate, "", CUevent_st **, unsigned)                                                    \
  X(cuEventRecord, "", CUevent_st *, CUstream_st *)                                                \
  X(cuEventSynchronize, "", CUevent_st *)                                                          \
  X(cuGraphCreate, "", CUgraph_st **, unsigned)                                                    \
  X(cuGraphDestroy, "", CUgraph_st *)                                                              \
  X(cuGraphAddKernelNode, "_v2", CUgraphNode_st **, CUgraph_st *, CUgraphNode_st *const *, size_t, \
    const KernelNodeParameters *)                                                                  \
  X(cuGraphInstantiateWithFlags, "", CUgraphExec_st **, CUgraph_st *, unsigned long long)          \
  X(cuGraphExecKernelNodeSetParams, "_v2", CUgraphExec_st *, CUgraphNode_st *,                     \
    const KernelNodeParameters *)                                                                  \
  X(cuGraphLaunch, "", CUgraphExec_st *, CUstream_st *)                                            \
  X(cuGraphExecDestroy, "", CUgraphExec_st *)

/// The driver's name for a result, and what it means.
std::string describeResult(Result result);
/// Throws Error that names the function and the result.
[[noreturn]] void failCall(const char *function, Result result);

/// A function of a library, whose statuses are 0 for success.
template <typename Status, typename... Parameters>
struct CheckedFunction {
  /// Throws Error if it fails.
  void operator()(Parameters... arguments) const {
    if (Status status = unchecked(arguments...); status != Status::Success)
      failCall(name, status);
  }

  /// Returns whether the library has the symbol.
  bool find(void *library, const char *symbol) {
    unchecked = reinterpret_cast<decltype(unchecked)>(dlsym(library, symbol));
    return unchecked != nullptr;
  }

  const char *name;
  Status (*unchecked)(Parameters...) = nullptr;
};

struct Driver {
#define RUSHLIGHT_DECLARE(function, suffix, ...)                                                   \
  CheckedFunction<Result __VA_OPT__(, ) __VA_ARGS__> function{#function};
  RUSHLIGHT_DRIVER_FUNCTIONS(RUSHLIGHT_DECLARE)
#undef RUSHLIGHT_DECLARE

  /// 12040 for CUDA 12.4.
  int version = 0;
  int gpuCount = 0;
  /// That of the process which opened it.
  int forkDepth = 0;
};

/// Opens and initialises the driver at first use. Throws Error if that fails, or in a process that
/// was forked afterwards.
const Driver &getDriver();
/// Null where `getDriver` would throw or has yet to be called. It is for destructors.
const Driver *findDriver() noexcept;

inline Address toAddress(const std::byte *pointer) { return reinterpret_cast<Address>(pointer); }

} // namespace rushlight::cuda
