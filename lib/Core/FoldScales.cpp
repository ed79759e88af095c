/// Moves a constant scale of each column of a product, such as a batch norm's, into the weights.
#include "UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Indexing.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/IR/Builders.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

static bool isMap(Operation *op, MapKind kind) {
  auto map = mlir::dyn_cast<MapOp>(op);
  return map && map.getKind() == kind;
}

/// A weight that something else reads too would then be kept twice.
static bool isReadOnce(Value weight) {
  for (; isView(weight.getDefiningOp()); weight = weight.getDefiningOp()->getOperand(0))
    if (!weight.hasOneUse())
      return false;
  return weight.hasOneUse();
}

namespace {
/// Follows a product through its reorderings and biases, to the op that scales it.
class ScaleFolder {
public:
  ScaleFolder(MatmulOp matmul, const llvm::DenseSet<Value> &keepable)
      : matmul(matmul), keepable(keepable), columnSizes(matmul.getType().getShape()),
        indices(getVariables("i", columnSizes)) {
    Indices ofColumn = indices;
    ofColumn.end()[-2] = 0;
    columnSizes.end()[-2] = 1;
    column = linearize(ofColumn, columnSizes);
  }

  void run() {
    for (Value value = matmul; value.hasOneUse(); value = steps.back()->getResult(0)) {
      Operation *user = *value.user_begin();
      steps.push_back(user);
      if (mlir::isa<ReshapeOp, PermuteOp>(user)) {
        indices = followViews(indices, getTensorType(value).getSizes(), user);
        continue;
      }
      if (!isMap(user, MapKind::Add) && !isMap(user, MapKind::Mul))
        return;
      auto [source, position] =
          findElement(user->getOperand(user->getOperand(0) == value), indices);
      if (!keepable.contains(source) || position != column ||
          getTensorType(source).getElementCount() != product(columnSizes))
        return;
      if (isMap(user, MapKind::Mul))
        return rebuild(source);
      biases.push_back(source);
    }
  }

private:
  void rebuild(Value scale) {
    mlir::ImplicitLocOpBuilder builder(steps.back()->getLoc(), steps.back());
    auto asColumns = [&](Value values) -> Value {
      return ReshapeOp::create(builder, matmul.getType().with(columnSizes), values);
    };
    auto applyToColumns = [&](MapKind kind, Value matrices, Value columns) -> Value {
      Value repeated = BroadcastOp::create(builder, matrices.getType(), columns);
      return MapOp::create(builder, kind, {matrices, repeated});
    };
    scale = asColumns(scale);
    Value weight = applyToColumns(MapKind::Mul, matmul.getRhs(), scale);
    Value value = MatmulOp::create(builder, matmul.getLoc(), matmul.getType(), matmul.getLhs(),
                                   weight, false);
    for (Value bias : biases)
      value =
          applyToColumns(MapKind::Add, value, applyToColumns(MapKind::Mul, asColumns(bias), scale));
    for (Operation *view : llvm::make_filter_range(steps, isView)) {
      Operation *copy = builder.clone(*view);
      copy->setOperand(0, std::exchange(value, copy->getResult(0)));
    }
    steps.back()->getResult(0).replaceAllUsesWith(value);
  }

  MatmulOp matmul;
  const llvm::DenseSet<Value> &keepable;
  /// The sizes of one row of each batch, and the position there of the product's element.
  Shape columnSizes;
  SymInt column;
  /// Where that element lies after the steps so far.
  Indices indices;
  llvm::SmallVector<Operation *> steps;
  llvm::SmallVector<Value> biases;
};
} // namespace

static void foldScales(mlir::Block &body) {
  llvm::DenseSet<Value> keepable = findKeepableValues(body);
  for (MatmulOp matmul : llvm::to_vector(body.getOps<MatmulOp>())) {
    DType dtype = matmul.getRhs().getType().getDType();
    // Half-precision weights would be rounded a second time.
    if (isFloat(dtype) && !isHalf(dtype) && keepable.contains(matmul.getRhs()) &&
        isReadOnce(matmul.getRhs()))
      ScaleFolder(matmul, keepable).run();
  }
  dropDeadOps(body);
}

std::unique_ptr<mlir::Pass> core::createFoldScalesPass() {
  return makePass("rushlight-fold-scales", "Move constant scales of products into their weights",
                  [](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      foldScales(function.front());
                  });
}
