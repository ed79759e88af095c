#pragma once

#include "Cpu/Matmul/MultiplyInstruction.h"

namespace rushlight::codegen {

/// Multiplies a vector of quads of codes by one quad of signed bytes, which lie within ±127.
class ByteDot {
public:
  /// None if the target has nothing faster for that than multiplying floats.
  static std::optional<ByteDot> choose(const Target &target, int64_t codeBits);

  llvm::StringRef getName() const;
  /// The registers that it needs beside those of its operands and sums.
  int64_t countSpareRegisters() const;
  /// The longest depth that one run of `multiply` may sum.
  int64_t getMaxDepth() const;

  /// `prepare` subtracts this from each stored code.
  int64_t getBias() const { return hasSignedCodes ? 128 : 0; }
  mlir::Value prepare(CodeBuilder &builder, mlir::Value stored) const;

  /// Sums pass from `start` through `multiply` to `finish`, which gives them as i32, plus `addend`.
  mlir::Value start(CodeBuilder &builder, mlir::Value addend) const;
  mlir::Value multiply(CodeBuilder &builder, mlir::Value codes, mlir::Value quad,
                       mlir::Value sums) const;
  mlir::Value finish(CodeBuilder &builder, mlir::Value sums, mlir::Value addend) const;

private:
  enum class Kind {
    /// One instruction: VNNI, or Arm's dotprod.
    Quads,
    /// Other x86 CPUs add pairs of products in 16 bits, which these operands cannot saturate.
    Pairs,
    /// The same, for codes so short that a whole group's sums can stay in 16 bits.
    ShortPairs,
  };

  mlir::Value multiplyPairs(CodeBuilder &builder, mlir::Value codes, mlir::Value quad) const;
  mlir::Value addPairs(CodeBuilder &builder, mlir::Value pairs, mlir::Value sums) const;

  Kind kind = Kind::Quads;
  /// The dot product itself, or else the one that adds pairs of 16 bits.
  MultiplyInstruction instruction;
  bool hasSignedCodes = false;
};

} // namespace rushlight::codegen
