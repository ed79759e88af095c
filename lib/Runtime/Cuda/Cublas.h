/// The part of cuBLAS that we use, if it is found. test/runtime/Cuda/Declarations.cpp checks these
/// declarations against cublas_api.h.
#pragma once

#include "Driver.h"
#include "rushlight/Runtime/Cuda/Kernel.h"

#include <optional>

struct cublasContext; // NOLINT(readability-identifier-naming)

namespace rushlight::cuda {

enum class CublasStatus : unsigned { Success = 0, AllocationFailed = 3 };
enum class Operation : unsigned { None = 0, Transpose = 1 };
enum class DataType : unsigned { F32 = 0, F64 = 1, F16 = 2, BF16 = 14 };
enum class ComputeType : unsigned { F32 = 68, F64 = 70, Tf32 = 77 };
enum class MathMode : unsigned { FullPrecisionSums = 16 };
enum class Algorithm : int { Default = -1 };

/// Each function, the suffix that cublas_v2.h gives its symbol, and its parameters.
#define RUSHLIGHT_CUBLAS_FUNCTIONS(X)                                                              \
  X(cublasCreate, "_v2", cublasContext **)                                                         \
  X(cublasSetMathMode, "", cublasContext *, MathMode)                                              \
  X(cublasSetStream, "_v2", cublasContext *, CUstream_st *)                                        \
  X(cublasSetWorkspace, "_v2", cublasContext *, void *, size_t)                                    \
  X(cublasGemmStridedBatchedEx, "", cublasContext *, Operation, Operation, int, int, int,          \
    const void *, const void *, DataType, int, long long, const void *, DataType, int, long long,  \
    const void *, void *, DataType, int, long long, int, ComputeType, Algorithm)

[[noreturn]] void failCall(const char *function, CublasStatus status);

struct CublasLibrary {
#define RUSHLIGHT_DECLARE(function, suffix, ...)                                                   \
  CheckedFunction<CublasStatus, __VA_ARGS__> function{#function};
  RUSHLIGHT_CUBLAS_FUNCTIONS(RUSHLIGHT_DECLARE)
#undef RUSHLIGHT_DECLARE

  const char *(*cublasGetStatusName)(CublasStatus) = nullptr;
};

/// Null if there is none, or RUSHLIGHT_CUBLAS is 0. The first search decides for the process.
/// Throws Error if that variable names a file that cannot be used.
const CublasLibrary *findCublas();

/// A `Gemm` in the terms of cuBLAS, whose matrices are column-major: c[m, n] = a[m, k] * b[k, n].
struct GemmCall {
  struct Matrix {
    void *start;
    Operation operation;
    DataType type;
    int leadingSize;
    long long batchStride;
  };

  int batch, m, n, k;
  Matrix a, b, c;
  ComputeType computeType;
};

/// The call without its addresses. Missing if cuBLAS takes no such sizes, strides or dtypes.
std::optional<GemmCall> translateGemm(const Gemm<> &gemm);

/// A handle, for one GPU and one thread at a time. It lasts as long as the process. Its methods
/// need the GPU's context to be current.
class Cublas {
public:
  explicit Cublas(const CublasLibrary &library);

  /// With a workspace of the caller's, the bits do not depend on what other streams do.
  void run(const GemmCall &call, CUstream_st *stream, std::byte *workspace, int64_t workspaceBytes);

private:
  const CublasLibrary &library;
  cublasContext *handle = nullptr;
};

} // namespace rushlight::cuda
