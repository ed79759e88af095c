#pragma once

#include "Common/CodeBuilder.h"
#include "rushlight/Codegen/Cpu/Target.h"

namespace rushlight::codegen {

/// The element types that a tile kernel reads and writes.
struct TileTypes {
  DType left, panel, accumulator;
};

/// The vector instruction that adds products to a tile's sums. A dot product takes several
/// neighbours along the depth in each lane, so its panels hold those side by side, as
/// [depth / group, columns, group].
class MultiplyInstruction {
public:
  enum class Kind {
    /// One product in each lane, in the type of the sums.
    MultiplyAdd,
    /// Two products of bytes, which are widened to 16 bits first. On x86 without VNNI, the
    /// instruction that takes the bytes as they are would saturate.
    ShortDot,
    /// Four products of bytes: VNNI, or Arm's dotprod.
    ByteDot,
    /// Two rows by two columns of eight bytes each: Arm's i8mm.
    ByteMatrix,
    /// Two products of bf16.
    BF16Dot,
  };

  /// The fastest one for operands of these types.
  static MultiplyInstruction choose(const Target &target, DType left, DType right, DType sum);
  /// The one that widens a panel's elements to `sum` in registers.
  static MultiplyInstruction getPlain(const Target &target, DType panel, DType sum);
  /// Which bytes the target's dot products want on the left, beside signed ones on the right.
  /// None if either kind is as fast.
  static std::optional<DType> getLeftByteType(const Target &target);

  Kind kind = Kind::MultiplyAdd;
  TileTypes types{};
  /// Of a vector of sums.
  int64_t lanes = 0;

  /// How many elements of the depth it takes.
  int64_t getGroup() const;
  /// How many rows share a vector of sums.
  int64_t getRows() const { return kind == Kind::ByteMatrix ? 2 : 1; }
  llvm::StringRef getName() const;

  /// One group from each of `getRows()` places, repeated to fill a vector.
  mlir::Value loadLeft(CodeBuilder &builder, mlir::Value pointer,
                       llvm::ArrayRef<SymInt> positions) const;
  /// The groups of `lanes / getRows()` columns.
  mlir::Value loadPanel(CodeBuilder &builder, mlir::Value pointer, SymInt position) const;
  /// Dot products take vectors of any type that fill a register.
  mlir::Value multiply(CodeBuilder &builder, mlir::Value left, mlir::Value right,
                       mlir::Value sums) const;
  /// The `lanes` sums of a row from vector `number` on, out of those that its rows share.
  mlir::Value pickSums(CodeBuilder &builder, llvm::ArrayRef<mlir::Value> shared, int64_t row,
                       int64_t number) const;

private:
  std::string getIntrinsic() const;

  bool isX86 = false;
};

} // namespace rushlight::codegen
