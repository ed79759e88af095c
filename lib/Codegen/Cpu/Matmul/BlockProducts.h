#pragma once

#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

/// Multiplies a few rows by a quantised panel, which is expanded in registers as it is read.
///
/// The depth is cut into the blocks that share a scale. The rows meet the bare codes, and any scale
/// and offset are applied to each block's sums.
class BlockProducts {
public:
  /// Longer blocks are cut, which keeps sums short. The depth of each divides this.
  static constexpr int64_t maxBlockDepth = 128;

  /// None unless `right` ends in a `core.dequantize` whose parts lie in panels of `width`.
  static std::optional<BlockProducts> find(KernelEmitter &emitter, mlir::Block &right,
                                           const Span &depth, SymInt columnVariable, int64_t width,
                                           int64_t lanes);

  /// result[rows, columns] = left[rows, depth] * right. It computes as many rows as the range of
  /// `rows` allows, so `result` must have room for those.
  ///
  /// With a `sumDepth`, each element is scaled before it is multiplied, and each stretch of that
  /// depth is summed on its own. That is slower, but gives the bits that tiles give.
  void emit(KernelEmitter &emitter, const Matrix &left, SymInt rows, const Point &point,
            const Span &columns, const Matrix &result, int64_t sumDepth);

private:
  /// Adds a block's products to `sums`. For each row those are one for each of the panel's vectors,
  /// and then that of the row's own elements. It leaves the block's values in `points`.
  Values addBlock(KernelEmitter &emitter, const Matrix &left, llvm::ArrayRef<SymInt> readRows,
                  llvm::MutableArrayRef<Point> points, SymInt first, const Values &sums) const;
  void addToResult(KernelEmitter &emitter, llvm::ArrayRef<Point> points, const Values &sums,
                   const Matrix &result) const;
  void prefetch(KernelEmitter &emitter, const Point &point, bool wantsBlock) const;

  /// A float that follows from the low four bits of `index` alone, and so from a table in a
  /// register.
  struct Lookup {
    mlir::Value index, result;
  };
  static std::optional<Lookup> findLookup(mlir::Block &right, const Target &target);
  mlir::Value computeCode(KernelEmitter &emitter, Point &point, mlir::Value table) const;

  mlir::Block *right = nullptr;
  Span depth;
  int64_t width = 0, lanes = 0, blockDepth = 0;
  /// The steps in one iteration of the loop: for short codes, those of a word of 4-bit ones.
  int64_t unrolledSteps = 0;
  /// The values of the body that stay the same within a block.
  llvm::SetVector<mlir::Value> ofBlock;
  mlir::Value code, scale, offset;
  std::optional<Lookup> lookup;
};

} // namespace rushlight::codegen
