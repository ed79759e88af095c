#pragma once

#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/Builders.h"

namespace rushlight::codegen {

/// A layout of a `core.pack`: [batch..., k, n] becomes panels of `width`
/// columns, [batch..., ceil(n / width), k, width], padded with zeros.
struct PanelLayout {
  /// 0 stands for an operand that is not packed.
  int64_t width = 0;
  /// So many neighbours along k lie side by side, as dot products read them: a panel is in the
  /// order [k / group, width, group].
  int64_t group = 1;
  /// Zeros pad k to a multiple of this.
  int64_t step = group;

  SymInt pad(SymInt depth) const { return ceilDiv(depth, step) * step; }

  /// That of a kernel which packs, or whose right operand is packed.
  static PanelLayout of(core::KernelOp kernel);

  /// Adds the `core.pack` of these matrices.
  core::PackOp pack(mlir::ImplicitLocOpBuilder &builder, mlir::Value matrices) const;
};

} // namespace rushlight::codegen
