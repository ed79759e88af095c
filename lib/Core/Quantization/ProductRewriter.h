/// With a for the left codes and w for the right ones, za and zw for their zero points, and sums
/// that run over a depth of k:
///
///   sum((a - za) * (w - zw)) = sum(a * w) - za * sum(w) - zw * (sum(a) - k * za)
///
/// The first term is a product of bytes. All else is left to its epilogue, along with the scales.
#pragma once

#include "Dequantized.h"

namespace rushlight::core {

/// What all the products of a function share.
struct ProductContext {
  llvm::DenseSet<mlir::Value> loadTimeValues;
  /// Of the symbols that the pass has defined in the module.
  size_t &symbolCount;

  /// Whether the program is given the value, as opposed to computing it from its inputs.
  bool isGiven(mlir::Value value) const {
    return loadTimeValues.contains(value) || !value.getDefiningOp();
  }
};

/// One operand. Its parameters broadcast to the product.
struct Factor {
  Dequantized found;
  mlir::Value codes, zeroPoint;
  llvm::SmallVector<mlir::Value> scales;
};

/// Rewrites one matmul or convolution. A subclass says where the depth of each operand is.
class ProductRewriter {
public:
  ProductRewriter(mlir::Operation *op, ProductContext &context)
      : op(op), type(getTensorType(op->getResult(0))), builder(op), context(context) {}
  virtual ~ProductRewriter() = default;

  void run();

protected:
  /// A `side` is 0 for the left operand, and 1 for the right.
  virtual SymInt getDepth() = 0;
  /// The axes along which the parameters of an operand must not change.
  virtual llvm::SmallVector<int64_t> getFixedAxes(size_t side) = 0;
  virtual bool accepts(const Dequantized & /*left*/) { return true; }
  /// Gives a parameter with the axes of its operand those of the product.
  virtual mlir::Value align(size_t /*side*/, mlir::Value parameter) { return parameter; }
  /// The product of the codes. It may replace them by those that `sumCodes` should get.
  virtual mlir::Value multiply(Factor &left, Factor &right) = 0;
  /// The sums along the depth, with the axes of the product.
  virtual mlir::Value sumCodes(size_t side, mlir::Value codes) = 0;
  /// Gives each column of the product its sum of left codes, where groups of them share one.
  virtual mlir::Value spreadOverGroups(mlir::Value sums) { return sums; }
  /// The axis of an operand that is the same axis of its sums, and that may be left empty.
  virtual std::optional<int64_t> getOuterAxis(size_t side) = 0;

  static bool hasByteZeroPoint(const Dequantized &operand);

  mlir::Operation *op;
  TensorType type;
  TensorBuilder builder;

private:
  bool canOverflow(const Dequantized &left, const Dequantized &right);
  Factor buildFactor(size_t side, Dequantized found);
  mlir::Value sumCodesIfNeeded(size_t side, const Factor &own, const Factor &other);
  mlir::Value applyScales(mlir::Value sums, const Factor &left, const Factor &right);

  ProductContext &context;
};

/// Rewrites a forward convolution with its channels last, if its operands allow.
void rewriteConvolution(ConvolutionOp op, ProductContext &context);

} // namespace rushlight::core
