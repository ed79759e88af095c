#include "Dequantization.h"

namespace rushlight::trace {

using ops::Node;

/// More than the views, casts and arithmetic of any block format.
static constexpr int maxDepth = 16;

static std::optional<Node> rebuild(CoreGraph &graph, mlir::Value value, bool isScaled, int depth) {
  mlir::Operation *op = value.getDefiningOp();
  core::TensorType type = core::getTensorType(value);
  if (isInteger(type.getDType()))
    return isScaled ? std::optional(graph.cast(wrap(value), DType::F32)) : std::nullopt;
  auto map = mlir::dyn_cast_if_present<core::MapOp>(op);
  bool isArithmetic =
      map && llvm::is_contained({MapKind::Add, MapKind::Sub, MapKind::Mul}, map.getKind());
  if (depth == maxDepth || getComputeType(type.getDType()) != DType::F32 ||
      !(isArithmetic || mlir::isa_and_present<core::CastOp, core::ReshapeOp, core::PermuteOp>(op)))
    return std::nullopt;

  std::vector<Node> operands;
  bool hasIntegers = false;
  for (mlir::Value operand : op->getOperands()) {
    std::optional<Node> exact = rebuild(graph, operand, isScaled || isArithmetic, depth + 1);
    hasIntegers |= exact.has_value();
    operands.push_back(exact.value_or(wrap(operand)));
  }
  if (!hasIntegers)
    return std::nullopt;
  if (auto permute = mlir::dyn_cast<core::PermuteOp>(op))
    return graph.permute(operands[0], permute.getOrder().vec());
  return map ? graph.map(map.getKind(), operands) : graph.reshape(operands[0], type.getShape());
}

std::optional<Node> dequantizeExactly(CoreGraph &graph, Node factor) {
  return isHalf(graph.getDType(factor)) ? rebuild(graph, unwrap(factor), false, 0) : std::nullopt;
}

} // namespace rushlight::trace
