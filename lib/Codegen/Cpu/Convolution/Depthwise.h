/// The templates for convolutions whose groups are narrower than a vector, as a depthwise one's
/// are. The lanes of a vector are the filters of neighbouring groups.
#pragma once

#include "ConvolutionProblem.h"

namespace rushlight::codegen {

Workload emitDepthwise(KernelEmitter &emitter, const ConvolutionProblem &problem);
Workload emitDepthwiseWeightGradient(KernelEmitter &emitter, const ConvolutionProblem &problem);

} // namespace rushlight::codegen
