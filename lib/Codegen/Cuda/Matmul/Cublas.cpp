/// Large matmuls of operands that lie in memory as they are go to cuBLAS, which has instructions
/// and tuning for each GPU that our tiles lack.
#include "Methods.h"
#include "rushlight/Core/Siblings.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using Matrix = cuda::Gemm<SymInt>::Matrix;

namespace {
/// A matrix in memory, and the sizes for which cuBLAS can take it.
struct Strided {
  Matrix matrix;
  SymBool isValid;
};
} // namespace

static SymBool fitsInt(SymInt value) { return value <= std::numeric_limits<int32_t>::max(); }

/// None unless the access has one stride for each axis, of which one is 1.
template <typename Access>
static std::optional<Strided> findStrides(const MatrixAxis &batch, const BodyMatrix &matrix,
                                          Access access, DType dtype) {
  if (!access || !access.getIndices().empty() || !matrix.isInside.isTrue())
    return std::nullopt;
  SymInt position = matrix.getPosition(access);
  auto evaluate = [&](SymInt moved) {
    return position.substitute(
        [&](SymInt symbol) { return getIntegerNumber(symbol) ? symbol : SymInt(symbol == moved); });
  };
  SymInt offset = evaluate(0), linear = offset;
  Shape strides;
  for (const MatrixAxis *axis : {&batch, &matrix.rows, &matrix.columns}) {
    strides.push_back(evaluate(axis->getFastest()) - offset);
    for (auto [variable, step] : llvm::zip(axis->variables, getRowMajorStrides(axis->extents)))
      linear = linear + variable * step * strides.back();
  }
  bool isRowMajor = strides[2] == 1;
  if (linear != position || (!isRowMajor && strides[1] != 1))
    return std::nullopt;
  SymInt leading = strides[isRowMajor ? 1 : 2];
  SymInt length = (isRowMajor ? matrix.columns : matrix.rows).getSize();
  return Strided{{int64_t(access.getPointer()), offset * getByteSize(dtype), int64_t(dtype),
                  strides[0], strides[1], strides[2]},
                 leading >= length && fitsInt(leading) && strides[0] >= 0};
}

static std::optional<Strided> findOperand(CudaEmitter &emitter, const MatrixAxis &batch,
                                          const BodyMatrix &matrix) {
  NarrowOperand operand = NarrowOperand::of(emitter, *matrix.body);
  if (operand.condition || !isFloat(operand.getType()))
    return std::nullopt;
  return findStrides(batch, matrix, operand.element.getDefiningOp<LoadOp>(), operand.getType());
}

/// The sums, or their rounding to the operands' dtype if the epilogue uses nothing else of them.
static mlir::Value findNeededProduct(mlir::Block &epilogue, DType operandType) {
  mlir::Value product = *epilogue.getOps<ProductOp>().begin();
  auto cast = product.hasOneUse() ? mlir::dyn_cast<CastOp>(*product.user_begin()) : nullptr;
  return cast && getDType(cast) == operandType ? cast.getResult() : product;
}

/// Where the epilogue stores `product`, if it does no more. cuBLAS runs even after a fault, and so
/// may write only to new tensors.
static std::optional<Strided> findDirectResult(CudaEmitter &emitter, const MatmulProblem &problem,
                                               mlir::Value product) {
  mlir::Block &epilogue = *problem.result.body;
  auto store = mlir::dyn_cast<StoreOp>(epilogue.back());
  auto isPartOfIt = [&](mlir::Operation &op) {
    return &op == store || &op == product.getDefiningOp() || mlir::isa<ProductOp>(op);
  };
  if (!store || store.getValue() != product || store.getCombiner() != Combiner::Replace ||
      !llvm::all_of(epilogue, isPartOfIt) ||
      llvm::any_of(emitter.getLaunches(), [](LaunchOp launch) { return bool(launch.getTarget()); }))
    return std::nullopt;
  std::optional<Strided> found =
      findStrides(problem.batch, problem.result, store, getDType(product));
  return found && found->matrix.columnStride == 1 ? found : std::nullopt;
}

static SymBool isLarge(CudaEmitter &emitter, const MatmulProblem &problem, bool needsEpilogueStep,
                       DType operandType) {
  constexpr int64_t minSide = 96;
  // Siblings take a call each, where our tiles fill the GPU with all of them at once.
  int64_t minWork = getMostSiblings(emitter.kernel) > 1 ? int64_t(1) << 31 : 1 << 26;
  // With less depth, a further pass over the result costs more than cuBLAS gains.
  int64_t minDepth = !needsEpilogueStep ? 32 : isHalf(operandType) ? 1024 : 256;
  SymInt rows = problem.getRows(), columns = problem.getColumns(), depth = problem.getDepth();
  SymInt batches = problem.batch.getSize();
  return rows >= minSide && columns >= minSide && depth >= minDepth &&
         batches * rows * columns >= ceilDiv(minWork, max(depth, 1)) && fitsInt(rows) &&
         fitsInt(columns) && fitsInt(depth) && fitsInt(batches);
}

SymBool ptx::addCublasSteps(CudaEmitter &emitter, const MatmulProblem &problem) {
  if (problem.isResultTransposed)
    return addCublasSteps(emitter, problem.transpose());
  std::optional<Strided> left = findOperand(emitter, problem.batch, problem.left);
  std::optional<Strided> right = findOperand(emitter, problem.batch, problem.right.transpose());
  if (!left || !right || left->matrix.dtype != right->matrix.dtype ||
      !llvm::hasSingleElement(problem.result.body->getOps<ProductOp>()))
    return false;
  auto dtype = DType(left->matrix.dtype.getConstantTerm());
  mlir::Value product = findNeededProduct(*problem.result.body, dtype);
  std::optional<Strided> direct = findDirectResult(emitter, problem, product);
  SymBool applies = isLarge(emitter, problem, !direct, dtype) && left->isValid && right->isValid &&
                    (direct ? direct->isValid : SymBool(true));

  emitter.onlyIf(applies, [&] {
    SymInt batches = problem.batch.getSize(), rows = problem.getRows(),
           columns = problem.getColumns();
    DType stored = getDType(product);
    Matrix result =
        direct ? direct->matrix
               : Matrix{-1,
                        emitter.reserveWorkspace(batches * rows * columns * getByteSize(stored)),
                        int64_t(stored),
                        rows * columns,
                        columns,
                        1};
    emitter.addGemm({batches, rows, columns, problem.getDepth(), problem.allowsTf32, left->matrix,
                     right->matrix, result});
    if (direct)
      return;
    Grid grid{.threads = 256, .description = "epilogue", .kind = cuda::StepKind::KernelWithCublas};
    addEpilogueStep(emitter, problem, grid, [&](Point &point, SymInt index) {
      point.values[product] =
          emitter.load(emitter.getWorkspace(result.byteOffset), stored, index, point.lanes);
    });
  });
  return applies;
}
