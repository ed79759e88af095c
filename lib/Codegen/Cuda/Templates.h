/// The templates that supply a kernel's steps. EmitKernels.cpp lists those of each form.
#pragma once

#include "Cuda/CudaEmitter.h"

namespace rushlight::codegen::ptx {

/// A tuned template adds steps that cover all sizes and returns true, or adds nothing and returns
/// false. For sizes that it does not suit, it may call `emitPlainKernel` under `onlyIf`.
using TunedTemplate = bool (*)(CudaEmitter &);

/// Takes any kernel that has no `layout`, but for the form `convolution`. Those come only from
/// rewrites, whose own templates must take them.
void emitPlainKernel(CudaEmitter &emitter);

} // namespace rushlight::codegen::ptx
