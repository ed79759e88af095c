#include "Cublas.h"

#include "rushlight/Support/DType.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Support/Forks.h"

#include <climits>

using namespace rushlight;
using namespace rushlight::cuda;

/// Prefers one that the process has loaded already, as PyTorch does from a folder of its own.
static void *openBySoname() {
  for (int flags : {RTLD_NOW | RTLD_NOLOAD, RTLD_NOW})
    // A release needs a driver of its own major version, or of a later one.
    for (int major = std::min(getDriver().version / 1000, 13); major >= 12; --major)
      if (void *library = dlopen(format("libcublas.so.{}", major).c_str(), flags))
        return library;
  return nullptr;
}

static std::optional<CublasLibrary> openCublas(const std::string &path) {
  ForkDelay forkDelay;
  void *library = path.empty() ? openBySoname() : dlopen(path.c_str(), RTLD_NOW);
  if (!library && !path.empty())
    fail(ErrorKind::Usage, "RUSHLIGHT_CUBLAS must be 0 or the path of cuBLAS: {}", dlerror());
  if (!library)
    return std::nullopt;
  CublasLibrary found;
  found.cublasGetStatusName =
      reinterpret_cast<decltype(found.cublasGetStatusName)>(dlsym(library, "cublasGetStatusName"));
  bool isWhole = found.cublasGetStatusName != nullptr;
#define RUSHLIGHT_FIND(function, suffix, ...)                                                      \
  isWhole = isWhole && found.function.find(library, #function suffix);
  RUSHLIGHT_CUBLAS_FUNCTIONS(RUSHLIGHT_FIND)
#undef RUSHLIGHT_FIND
  if (!isWhole)
    fail(ErrorKind::Unsupported, "cuBLAS cannot be used: {}. RUSHLIGHT_CUBLAS=0 does without it",
         dlerror());
  return found;
}

const CublasLibrary *cuda::findCublas() {
  const char *variable = std::getenv("RUSHLIGHT_CUBLAS");
  std::string_view setting = variable ? variable : "";
  if (setting == "0")
    return nullptr;
  static const std::optional<CublasLibrary> library = openCublas(std::string(setting));
  return library ? &*library : nullptr;
}

void cuda::failCall(const char *function, CublasStatus status) {
  const CublasLibrary *library = findCublas();
  fail(status == CublasStatus::AllocationFailed ? ErrorKind::OutOfMemory : ErrorKind::Other,
       "cuBLAS reports {} from {}. RUSHLIGHT_CUBLAS=0 does without it",
       library ? library->cublasGetStatusName(status) : "an error", function);
}

static std::optional<DataType> translateType(int64_t dtype) {
  switch (DType(dtype)) {
  case DType::F16:
    return DataType::F16;
  case DType::BF16:
    return DataType::BF16;
  case DType::F32:
    return DataType::F32;
  case DType::F64:
    return DataType::F64;
  default:
    return std::nullopt;
  }
}

/// The transpose of a matrix of rows and columns, which is what cuBLAS sees in a row-major one.
static std::optional<GemmCall::Matrix> translateMatrix(const Gemm<>::Matrix &matrix, int64_t rows,
                                                       int64_t columns) {
  std::optional<DataType> type = translateType(matrix.dtype);
  if (!type || matrix.batchStride < 0)
    return std::nullopt;
  // The stride of an axis of size 1 means nothing, but cuBLAS checks it all the same.
  auto takeLines = [&](Operation operation, int64_t count, int64_t stride, int64_t length,
                       int64_t step) -> std::optional<GemmCall::Matrix> {
    int64_t leadingSize = count == 1 ? length : stride;
    if ((step != 1 && length != 1) || leadingSize < length || leadingSize > INT_MAX)
      return std::nullopt;
    return GemmCall::Matrix{nullptr, operation, *type, int(leadingSize), matrix.batchStride};
  };
  auto byRows = takeLines(Operation::None, rows, matrix.rowStride, columns, matrix.columnStride);
  return byRows ? byRows
                : takeLines(Operation::Transpose, columns, matrix.columnStride, rows,
                            matrix.rowStride);
}

std::optional<GemmCall> cuda::translateGemm(const Gemm<> &gemm) {
  const auto &[batch, rows, columns, depth, allowsTf32, left, right, result] = gemm;
  if (std::min({batch, rows, columns, depth}) < 1 ||
      std::max({batch, rows, columns, depth}) > INT_MAX)
    return std::nullopt;
  // The transpose of left * right is that of right times that of left.
  auto a = translateMatrix(right, depth, columns), b = translateMatrix(left, rows, depth),
       c = translateMatrix(result, rows, columns);
  if (!a || !b || !c || c->operation != Operation::None || a->type != b->type)
    return std::nullopt;
  if (c->type != a->type && (c->type != DataType::F32 || a->type == DataType::F64))
    return std::nullopt;
  ComputeType computeType = a->type == DataType::F64                 ? ComputeType::F64
                            : a->type == DataType::F32 && allowsTf32 ? ComputeType::Tf32
                                                                     : ComputeType::F32;
  return GemmCall{int(batch), int(columns), int(rows), int(depth), *a, *b, *c, computeType};
}

Cublas::Cublas(const CublasLibrary &library) : library(library) {
  library.cublasCreate(&handle);
  // Otherwise the parts of a long sum may be rounded to the result's half precision.
  library.cublasSetMathMode(handle, MathMode::FullPrecisionSums);
}

void Cublas::run(const GemmCall &call, CUstream_st *stream, std::byte *workspace,
                 int64_t workspaceBytes) {
  // Setting the stream forgets the workspace.
  library.cublasSetStream(handle, stream);
  library.cublasSetWorkspace(handle, workspace, workspaceBytes);
  const auto &[batch, m, n, k, a, b, c, computeType] = call;
  auto multiply = [&](auto one) {
    decltype(one) zero = 0;
    library.cublasGemmStridedBatchedEx(
        handle, a.operation, b.operation, m, n, k, &one, a.start, a.type, a.leadingSize,
        a.batchStride, b.start, b.type, b.leadingSize, b.batchStride, &zero, c.start, c.type,
        c.leadingSize, c.batchStride, batch, computeType, Algorithm::Default);
  };
  computeType == ComputeType::F64 ? multiply(1.0) : multiply(1.0F);
}
