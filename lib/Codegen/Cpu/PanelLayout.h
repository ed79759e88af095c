#pragma once

#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/Builders.h"

namespace rushlight::codegen {

/// What the layout of a `core.pack` means on a CPU: [batch..., k, n] becomes panels of `width`
/// columns, [batch..., ceil(n / width), k, width], padded with zeros.
struct PanelLayout {
  /// 0 stands for an operand that is not packed.
  int64_t width = 0;
  /// Whether zeros also pad k to a multiple of the width, and each panel is in the order
  /// [k / 2, width, 2], as a matrix unit reads bf16.
  bool isPaired = false;

  /// That of a kernel which packs, or whose right operand is packed.
  static PanelLayout of(core::KernelOp kernel);

  /// Adds the `core.pack` of these matrices.
  core::PackOp pack(mlir::ImplicitLocOpBuilder &builder, mlir::Value matrices) const;
};

} // namespace rushlight::codegen
