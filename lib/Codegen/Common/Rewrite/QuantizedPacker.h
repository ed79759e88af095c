#pragma once

#include "CodeLayout.h"
#include "rushlight/Core/Indexing.h"

namespace rushlight::codegen {

/// Whether the blocks that share a scale lie along the columns, as in a weight that is used
/// transposed. Panels would need a scale for each element, so it is better read where it lies.
bool hasBlocksOfColumns(core::DequantizeOp operand);

/// Rewrites the steps behind one `core.dequantize` to read from panels.
class QuantizedPacker {
public:
  /// Codes of up to `maxCodeBits` get a `CodeLayout`, and all else a `PanelLayout`.
  QuantizedPacker(core::DequantizeOp operand, int64_t width, int64_t maxCodeBits)
      : operand(operand), builder(operand.getLoc(), operand), width(width),
        maxCodeBits(maxCodeBits) {}

  void packParameters();
  /// Packs all that the codes are computed from, each in no more bits than it needs.
  void packCodes() { pack(operand.getCodesMutable()); }
  /// Packs the finished codes.
  void packCodes(const CodeLayout &layout);

private:
  void pack(mlir::OpOperand &use);
  void packWords(mlir::OpOperand &use, const CodeLayout &layout);
  void packPlane(mlir::OpOperand &use, int64_t run, DType stored);

  core::DequantizeOp operand;
  mlir::ImplicitLocOpBuilder builder;
  int64_t width, maxCodeBits;
  llvm::DenseSet<mlir::OpOperand *> visited;
  /// What has been packed, and what now stands for it.
  llvm::SmallVector<std::pair<core::Element, mlir::Value>> planes;
};

} // namespace rushlight::codegen
