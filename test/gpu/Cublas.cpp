/// The stand-in for cuBLAS. Its matrices are column-major, and its work goes on the driver's
/// streams.
#include "Driver/Streams.h"
#include "Instructions/Numbers.h"
#include "rushlight/Support/FloatMode.h"

#include <cublas_v2.h>

using namespace gpusim;

namespace {

struct Context {
  Device &device;
  CUstream stream = nullptr;
  uint64_t workspace = 0, workspaceBytes = 0;
  unsigned mathMode = CUBLAS_DEFAULT_MATH;
};

/// A batch of matrices, with the sizes that they have once `isTransposed` has been applied.
struct Matrices {
  int64_t getIndex(int64_t batch, int64_t row, int64_t column) const {
    return batch * stride + (isTransposed ? row * leading + column : column * leading + row);
  }
  uint64_t getBytes(int batches) const {
    return rows && columns ? (getIndex(batches - 1, rows - 1, columns - 1) + 1) * type.getBytes()
                           : 0;
  }

  uint64_t address;
  Type type;
  bool isTransposed;
  int64_t rows, columns, leading, stride;
};

struct Gemm {
  void run() const;

  Context context;
  Matrices a, b, c;
  int batches;
  double alpha, beta;
  bool usesTf32;
};

} // namespace

static auto &contexts = makeLasting<Handles<cublasHandle_t, Context>>("cuBLAS handle");

static cublasStatus_t enterCublas(const char *name, const std::function<void()> &body) {
  switch (enter(name, body)) {
  case CUDA_SUCCESS:
    return CUBLAS_STATUS_SUCCESS;
  case CUDA_ERROR_INVALID_VALUE:
    return CUBLAS_STATUS_INVALID_VALUE;
  case CUDA_ERROR_NOT_SUPPORTED:
    return CUBLAS_STATUS_NOT_SUPPORTED;
  case CUDA_ERROR_NOT_INITIALIZED:
  case CUDA_ERROR_INVALID_CONTEXT:
  case CUDA_ERROR_INVALID_HANDLE:
    return CUBLAS_STATUS_NOT_INITIALIZED;
  default:
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
}

static std::byte *findBytes(const Context &context, uint64_t address, uint64_t bytes) {
  if (bytes == 0)
    return nullptr;
  Allocation &found =
      getMachine().memory.find(address, bytes, context.device.index, CUDA_ERROR_ILLEGAL_ADDRESS);
  return found.data + (address - found.start);
}

static double readElement(const std::byte *data, int64_t index, Type type) {
  uint64_t bits = 0;
  std::memcpy(&bits, data + index * type.getBytes(), type.getBytes());
  return decodeNumber(bits, type);
}

/// One matrix of the batch, packed in columns.
static std::vector<double> unpack(const Gemm &gemm, const Matrices &matrices, int batch) {
  const std::byte *data =
      findBytes(gemm.context, matrices.address, matrices.getBytes(gemm.batches));
  std::vector<double> values;
  values.reserve(matrices.rows * matrices.columns);
  for (int64_t column = 0; column < matrices.columns; ++column) {
    for (int64_t row = 0; row < matrices.rows; ++row) {
      double value = readElement(data, matrices.getIndex(batch, row, column), matrices.type);
      values.push_back(gemm.usesTf32 ? decodeNumber(encodeNumber(value, tf32), f32) : value);
    }
  }
  return values;
}

void Gemm::run() const {
  rushlight::DefaultFloatMode floatMode;
  poison({findBytes(context, context.workspace, context.workspaceBytes),
          std::min<uint64_t>(context.workspaceBytes, 1 << 16)});
  std::byte *result = findBytes(context, c.address, c.getBytes(batches));
  std::vector<bool> isWritten(c.getBytes(batches) / c.type.getBytes());
  for (int batch = 0; batch < batches; ++batch) {
    std::vector<double> left = unpack(*this, a, batch), right = unpack(*this, b, batch);
    for (int64_t column = 0; column < c.columns; ++column) {
      std::vector<double> sums(c.rows);
      for (int64_t step = 0; step < a.columns; ++step) {
        double factor = right[column * b.rows + step];
        for (int64_t row = 0; row < c.rows; ++row)
          sums[row] += left[step * a.rows + row] * factor;
      }
      for (int64_t row = 0; row < c.rows; ++row) {
        int64_t index = c.getIndex(batch, row, column);
        if (isWritten[index])
          refuse(CUDA_ERROR_LAUNCH_FAILED, "cuBLAS: the results of a batch overlap");
        isWritten[index] = true;
        double old = beta == 0 ? 0 : beta * readElement(result, index, c.type);
        uint64_t bits = encodeNumber(alpha * sums[row] + old, c.type);
        std::memcpy(result + index * c.type.getBytes(), &bits, c.type.getBytes());
      }
    }
  }
}

static Matrices describe(const void *pointer, cudaDataType dataType, cublasOperation_t operation,
                         int rows, int columns, int leading, long long stride) {
  static const std::map<cudaDataType, Type> types = {
      {CUDA_R_16F, f16}, {CUDA_R_16BF, bf16}, {CUDA_R_32F, f32}, {CUDA_R_64F, f64}};
  if (!types.contains(dataType))
    refuse(CUDA_ERROR_NOT_SUPPORTED, "the simulator lacks the type {}", int(dataType));
  requireValue(operation <= CUBLAS_OP_C, "unknown operation");
  requireValue(rows >= 0 && columns >= 0 && stride >= 0, "a size or stride is negative");
  bool isTransposed = operation != CUBLAS_OP_N;
  if (int least = std::max(1, isTransposed ? columns : rows); leading < least)
    refuse(CUDA_ERROR_INVALID_VALUE, "a leading dimension is {}, but must be at least {}", leading,
           least);
  auto address = reinterpret_cast<uint64_t>(pointer);
  requireValue(address % types.at(dataType).getBytes() == 0, "a matrix is misaligned");
  return {address, types.at(dataType), isTransposed, rows, columns, leading, stride};
}

static void checkTypes(const Gemm &gemm, cublasComputeType_t computeType) {
  Type operand = gemm.a.type, result = gemm.c.type;
  bool isKnown = false;
  if (computeType == CUBLAS_COMPUTE_32F || computeType == CUBLAS_COMPUTE_32F_PEDANTIC)
    isKnown = operand != f64 && (result == operand || result == f32);
  else if (computeType == CUBLAS_COMPUTE_32F_FAST_TF32)
    isKnown = operand == f32 && result == f32;
  else if (computeType == CUBLAS_COMPUTE_64F || computeType == CUBLAS_COMPUTE_64F_PEDANTIC)
    isKnown = operand == f64 && result == f64;
  if (!isKnown || gemm.b.type != operand)
    refuse(CUDA_ERROR_NOT_SUPPORTED, "these types do not go together");
}

static double readScalar(const void *pointer, Type result) {
  requireValue(pointer && reinterpret_cast<uint64_t>(pointer) < firstWindow,
               "alpha and beta must point to the host's memory");
  return readElement(static_cast<const std::byte *>(pointer), 0, result == f64 ? f64 : f32);
}

static void enqueue(const Gemm &gemm) {
  if (&gemm.context.device != &getCurrentDevice())
    refuse(CUDA_ERROR_INVALID_CONTEXT, "the handle was made in another context");
  requireValue(gemm.batches >= 0, "the size of the batch is negative");
  uint64_t resultBytes = gemm.batches ? gemm.c.getBytes(gemm.batches) : 0;
  if (resultBytes == 0)
    return;
  for (const Matrices &operand : {gemm.a, gemm.b})
    requireValue(operand.address + operand.getBytes(gemm.batches) <= gemm.c.address ||
                     gemm.c.address + resultBytes <= operand.address,
                 "the result overlaps an operand");
  getCurrentStream(gemm.context.stream).enqueue([gemm] { gemm.run(); });
  countEvent("gemms");
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t aOperation, cublasOperation_t bOperation, int m, int n,
    int k, const void *alpha, const void *a, cudaDataType aType, int aLeading, long long aStride,
    const void *b, cudaDataType bType, int bLeading, long long bStride, const void *beta, void *c,
    cudaDataType cType, int cLeading, long long cStride, int batches,
    cublasComputeType_t computeType, cublasGemmAlgo_t algorithm) {
  return enterCublas(__func__, [&] {
    Gemm gemm = {*contexts[handle], describe(a, aType, aOperation, m, k, aLeading, aStride),
                 describe(b, bType, bOperation, k, n, bLeading, bStride),
                 describe(c, cType, CUBLAS_OP_N, m, n, cLeading, cStride), batches};
    checkTypes(gemm, computeType);
    requireValue(algorithm == CUBLAS_GEMM_DEFAULT || algorithm == CUBLAS_GEMM_DEFAULT_TENSOR_OP,
                 "the simulator has only the default algorithm");
    gemm.alpha = readScalar(alpha, gemm.c.type);
    gemm.beta = readScalar(beta, gemm.c.type);
    gemm.usesTf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32 ||
                    (computeType == CUBLAS_COMPUTE_32F && gemm.a.type == f32 &&
                     gemm.context.mathMode == CUBLAS_TF32_TENSOR_OP_MATH);
    enqueue(gemm);
  });
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  return enterCublas(__func__, [&] {
    checkUnsafeCall();
    *handle = contexts.add(std::make_shared<Context>(Context{getCurrentDevice()}));
  });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return enterCublas(__func__, [&] { contexts.remove(handle); });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return enterCublas(__func__, [&] {
    contexts[handle]->stream = stream;
    contexts[handle]->workspaceBytes = 0;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
  return enterCublas(__func__, [&] {
    auto address = reinterpret_cast<uint64_t>(workspace);
    requireValue(address % 256 == 0, "the workspace must be aligned to 256 bytes");
    contexts[handle]->workspace = address;
    contexts[handle]->workspaceBytes = bytes;
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return enterCublas(__func__, [&] {
    unsigned basic = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    requireValue(basic <= CUBLAS_TF32_TENSOR_OP_MATH, "unknown mode");
    contexts[handle]->mathMode = basic;
  });
}

const char *cublasGetStatusName(cublasStatus_t status) {
#define NAME(suffix)                                                                               \
  {                                                                                                \
    CUBLAS_STATUS_##suffix, "CUBLAS_STATUS_" #suffix                                               \
  }
  static const std::map<cublasStatus_t, const char *> names = {
      NAME(SUCCESS), NAME(NOT_INITIALIZED), NAME(INVALID_VALUE), NAME(NOT_SUPPORTED),
      NAME(EXECUTION_FAILED)};
#undef NAME
  return names.contains(status) ? names.at(status) : "<unknown>";
}
