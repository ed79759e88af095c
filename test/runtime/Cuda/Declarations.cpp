/// Checks our declarations of the driver and of cuBLAS against NVIDIA's headers. Compiling it is
/// the test, wherever the toolkit is installed.
#include "../../../lib/Runtime/Cuda/Cublas.h"

// These come second, as their macros rename functions.
#include <cublas_v2.h>
#include <cuda.h>

#include <string_view>
#include <type_traits>

using namespace rushlight::cuda;

namespace {
/// NVIDIA's type for one of ours.
template <typename Ours>
struct Translation {
  using Type = Ours;
};
template <typename Ours>
using Theirs = typename Translation<Ours>::Type;

template <typename Ours>
struct Translation<Ours *> {
  using Type = Theirs<Ours> *;
};
template <typename Ours>
struct Translation<const Ours> {
  using Type = const Theirs<Ours>;
};

#define TRANSLATE(Ours, Real)                                                                      \
  template <>                                                                                      \
  struct Translation<Ours> {                                                                       \
    using Type = Real;                                                                             \
    static_assert(sizeof(Ours) == sizeof(Real) && alignof(Ours) == alignof(Real));                 \
  };
TRANSLATE(Result, CUresult)
TRANSLATE(DeviceAttribute, CUdevice_attribute)
TRANSLATE(FunctionAttribute, CUfunction_attribute)
TRANSLATE(JitOption, CUjit_option)
TRANSLATE(CaptureMode, CUstreamCaptureMode)
TRANSLATE(CaptureStatus, CUstreamCaptureStatus)
TRANSLATE(KernelNodeParameters, CUDA_KERNEL_NODE_PARAMS)
TRANSLATE(CublasStatus, cublasStatus_t)
TRANSLATE(Operation, cublasOperation_t)
TRANSLATE(DataType, cudaDataType)
TRANSLATE(ComputeType, cublasComputeType_t)
TRANSLATE(MathMode, cublasMath_t)
TRANSLATE(Algorithm, cublasGemmAlgo_t)

template <typename Status, typename... Parameters>
using TheirFunction = Theirs<Status> (*)(Theirs<Parameters>...);

template <typename Ours>
constexpr bool isSame(Ours ours, Theirs<Ours> theirs) {
  return (long long)ours == (long long)theirs;
}
} // namespace

// The argument of SPELL has been through the headers' macros, and so is the name of the symbol.
#define SPELL(symbol) std::string_view(#symbol)
// The cast finds the function of exactly that type, even among overloads.
#define CHECK_DRIVER(function, suffix, ...)                                                        \
  static_assert(SPELL(function) == #function suffix);                                              \
  static_assert(                                                                                   \
      sizeof(static_cast<TheirFunction<Result __VA_OPT__(, ) __VA_ARGS__>>(&(function))) > 0);
#define CHECK_CUBLAS(function, suffix, ...)                                                        \
  static_assert(SPELL(function) == #function suffix);                                              \
  static_assert(sizeof(static_cast<TheirFunction<CublasStatus, __VA_ARGS__>>(&(function))) > 0);
// NOLINTBEGIN(bugprone-sizeof-expression)
RUSHLIGHT_DRIVER_FUNCTIONS(CHECK_DRIVER)
RUSHLIGHT_CUBLAS_FUNCTIONS(CHECK_CUBLAS)
// NOLINTEND(bugprone-sizeof-expression)
static_assert(
    std::is_same_v<decltype(&cublasGetStatusName), TheirFunction<const char *, CublasStatus>>);
static_assert(std::is_same_v<Address, CUdeviceptr>);

static_assert(isSame(Result::Success, CUDA_SUCCESS));
static_assert(isSame(Result::OutOfMemory, CUDA_ERROR_OUT_OF_MEMORY));
static_assert(isSame(Result::NotInitialized, CUDA_ERROR_NOT_INITIALIZED));
static_assert(isSame(Result::StubLibrary, CUDA_ERROR_STUB_LIBRARY));
static_assert(isSame(Result::ContextIsDestroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED));
static_assert(isSame(Result::NoDevice, CUDA_ERROR_NO_DEVICE));
static_assert(isSame(Result::UnsupportedPtxVersion, CUDA_ERROR_UNSUPPORTED_PTX_VERSION));
static_assert(isSame(DeviceAttribute::CapabilityMajor,
                     CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
static_assert(isSame(DeviceAttribute::CapabilityMinor,
                     CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
static_assert(isSame(FunctionAttribute::MaxDynamicSharedBytes,
                     CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
static_assert(isSame(JitOption::ErrorLog, CU_JIT_ERROR_LOG_BUFFER));
static_assert(isSame(JitOption::ErrorLogBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES));
static_assert(isSame(CaptureMode::Relaxed, CU_STREAM_CAPTURE_MODE_RELAXED));
static_assert(isSame(CaptureStatus::None, CU_STREAM_CAPTURE_STATUS_NONE));
static_assert(eventWithoutTiming == CU_EVENT_DISABLE_TIMING);

static_assert(isSame(CublasStatus::Success, CUBLAS_STATUS_SUCCESS));
static_assert(isSame(CublasStatus::AllocationFailed, CUBLAS_STATUS_ALLOC_FAILED));
static_assert(isSame(Operation::None, CUBLAS_OP_N));
static_assert(isSame(Operation::Transpose, CUBLAS_OP_T));
static_assert(isSame(DataType::F16, CUDA_R_16F));
static_assert(isSame(DataType::BF16, CUDA_R_16BF));
static_assert(isSame(DataType::F32, CUDA_R_32F));
static_assert(isSame(DataType::F64, CUDA_R_64F));
static_assert(isSame(ComputeType::F32, CUBLAS_COMPUTE_32F));
static_assert(isSame(ComputeType::F64, CUBLAS_COMPUTE_64F));
static_assert(isSame(ComputeType::Tf32, CUBLAS_COMPUTE_32F_FAST_TF32));
static_assert(isSame(MathMode::FullPrecisionSums,
                     CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
static_assert(isSame(Algorithm::Default, CUBLAS_GEMM_DEFAULT));

#define CHECK_FIELD(ours, theirs)                                                                  \
  static_assert(offsetof(KernelNodeParameters, ours) ==                                            \
                    offsetof(CUDA_KERNEL_NODE_PARAMS, theirs) &&                                   \
                std::is_same_v<decltype(KernelNodeParameters::ours),                               \
                               decltype(CUDA_KERNEL_NODE_PARAMS::theirs)>);
CHECK_FIELD(function, func)
CHECK_FIELD(gridX, gridDimX)
CHECK_FIELD(gridY, gridDimY)
CHECK_FIELD(gridZ, gridDimZ)
CHECK_FIELD(blockX, blockDimX)
CHECK_FIELD(blockY, blockDimY)
CHECK_FIELD(blockZ, blockDimZ)
CHECK_FIELD(sharedBytes, sharedMemBytes)
CHECK_FIELD(parameters, kernelParams)
CHECK_FIELD(extra, extra)
CHECK_FIELD(kernel, kern)
CHECK_FIELD(context, ctx)
