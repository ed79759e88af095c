#include "SplitDepth.h"

#include "rushlight/Core/Analysis.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

/// 1 if the matmul is better left whole.
static int64_t countParts(MatmulOp matmul) {
  constexpr int64_t maxParts = 16, minPartDepth = 512, maxResults = 1 << 16, minAspect = 16;
  TensorType result = matmul.getType();
  std::optional<int64_t> results = result.getElementCount().getConstant();
  SymInt depth = matmul.getLhs().getType().getSizes().back();
  if (!results || *results == 0 || *results > maxResults || !depth.isConstant() ||
      !isFloat(result.getDType()) || product(result.getSizes().drop_back(2)) != 1)
    return 1;
  SymInt longerSide = max(result.getSizes().back(), result.getSizes().end()[-2]);
  if ((depth < longerSide * minAspect).isTrue())
    return 1;
  int64_t parts = std::clamp<int64_t>(*depth.getConstant() / minPartDepth, 1, maxParts);
  while (*depth.getConstant() % parts != 0)
    --parts;
  return parts;
}

static void split(MatmulOp matmul, int64_t parts) {
  mlir::ImplicitLocOpBuilder builder(matmul.getLoc(), matmul);
  auto reshape = [&](Value value, const Shape &sizes) -> Value {
    return ReshapeOp::create(builder, getTensorType(value).with(sizes), value);
  };
  TensorType type = matmul.getType();
  SymInt rows = type.getSizes().end()[-2], columns = type.getSizes().back();
  SymInt depth = floorDiv(matmul.getLhs().getType().getSizes().back(), parts);
  Value left =
      PermuteOp::create(builder, reshape(matmul.getLhs(), {rows, parts, depth}), {1, 0, 2});
  Value partial = MatmulOp::create(builder, type.with({parts, rows, columns}), left,
                                   reshape(matmul.getRhs(), {parts, depth, columns}));
  Value total = ReduceOp::create(builder, type.with({rows, columns}), Combiner::Sum, partial,
                                 llvm::ArrayRef<int64_t>{0});
  matmul.replaceAllUsesWith(reshape(total, type.getShape()));
  matmul.erase();
}

void codegen::splitDeepMatmuls(mlir::Block &body) {
  auto deep = llvm::filter_to_vector(body.getOps<MatmulOp>(), [](MatmulOp matmul) {
    // Only a transposed left operand has its parts in one piece each.
    return !matmul.isPacked() && !matmul.getRhs().getDefiningOp<DequantizeOp>() &&
           skipAliases(matmul.getLhs()).getDefiningOp<PermuteOp>() && countParts(matmul) > 1;
  });
  for (MatmulOp matmul : deep)
    split(matmul, countParts(matmul));
}
