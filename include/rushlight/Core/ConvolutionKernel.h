#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// What a kernel of the form `convolution` says beside its axes and bodies. Only a convolution for
/// which all of this is static, and whose channels are last, can become such a kernel.
struct ConvolutionKernel {
  ConvolutionKind kind;
  int64_t groups;
  llvm::SmallVector<int64_t> strides, dilations, before, after;

  /// Nothing if `op` cannot become a kernel.
  static std::optional<ConvolutionKernel> of(ConvolutionOp op);
  /// Reads what `attachTo` has written. Throws Error if the kernel lacks it.
  static ConvolutionKernel of(KernelOp kernel);
  void attachTo(KernelOp kernel) const;
};

} // namespace rushlight::core
