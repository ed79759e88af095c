#pragma once

#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/Builders.h"

namespace rushlight::codegen {

/// How the codes of a quantised weight are kept, whatever the program or its file did:
/// [batch..., k, n] becomes words of 32 bits, [batch..., panels, ceil(k / 32), bits, width].
///
/// A word belongs to one column. A shift and a mask make it a *quad*, which is four neighbours
/// along the depth with a byte each, as a dot product takes them.
struct CodeLayout {
  /// The depth whose codes fill whole words, whatever their bits.
  static constexpr int64_t groupDepth = 32, quadDepth = 4;

  /// Some of the bits of each code. Their number divides a byte, and is also that of their words in
  /// a group. Codes of 3, 5 or 6 bits have two fields.
  struct Field {
    int64_t bits;
    /// The bits of the code below these, and so the words of the group before theirs.
    int64_t first;

    int64_t getWord(int64_t quad) const { return first + quad / (8 / bits); }
    int64_t getShift(int64_t quad) const { return quad % (8 / bits) * bits; }
  };

  /// The columns of a panel.
  int64_t width;
  /// What is stored is a code less `least`, in this many bits.
  int64_t bits, least;
  /// Or else its index among these 16, which are less `least` too.
  llvm::SmallVector<int64_t> table = {};

  /// For codes that span at most a byte.
  static CodeLayout choose(mlir::Value codes, int64_t width);
  /// That of a kernel which packs codes, or multiplies them as bytes. None for any other.
  static std::optional<CodeLayout> of(core::KernelOp kernel);
  mlir::Attribute getAttribute(mlir::Builder &builder) const;

  llvm::SmallVector<Field, 2> getFields() const;
  /// Of a code less `least`, which are more than are stored if there is a table.
  int64_t countCodeBits() const;

  /// The same codes as i32, by way of a `core.pack` and the steps that read its words.
  mlir::Value store(mlir::ImplicitLocOpBuilder &builder, mlir::Value codes) const;
};

/// Views panels [batch..., panels, rows, width] as matrices of `type`, with each row `repeats`
/// times.
mlir::Value viewPanels(mlir::ImplicitLocOpBuilder &builder, mlir::Value panels, int64_t repeats,
                       core::TensorType type);

} // namespace rushlight::codegen
